"""The way that a server is started is part of its release, under the user's own service too."""

import json
import os
import shutil
import subprocess
import time

import pytest

from sparkctl import api
from sparkctl.agent.services import make_service
from sparkctl.agent.store import Store
from tests.support import standin
from tests.support.lab import wait_for
from tests.support.standin import CRASH, marking

ALPHA = marking("alpha")
UNCONFIRMED = {**ALPHA, "confirm": ["never logged"]}
QUICK_LOGS = {
    "logs": {"timeout": 0.1},
    "performance": False,
    "output": False,
    "prefix_cache": False,
}


def service(lab, box, command=None, **env):
    box.variables["vllm_service"]["env"] |= env
    box.variables["vllm_service"]["command"] = command or box.variables["vllm_service"]["command"]
    lab.write_inventory()


def only(report):
    (host,) = report.hosts.values()
    return host


def setting(box):
    return wait_for(box.loaded)["env"].get("STANDIN_SETTING")


def test_a_changed_variable_is_planned_checked_and_can_be_gone_back_from(lab):
    box = lab.add()
    service(lab, box, STANDIN_SETTING="old")
    lab.serve()
    service(lab, box, STANDIN_SETTING="new")
    planned = only(api.plan(lab.selection))
    assert (planned.outcome, planned.changes) == ("would-change", ["service"])
    assert planned.differences["service"].after == "env.STANDIN_SETTING: new"
    assert "service" in only(api.verify(lab.selection)).problems[0].message
    assert (only(api.rollout(lab.selection)).outcome, setting(box)) == ("committed", "new")
    assert api.history(lab.selection).found["box1"].releases[0].changes == ("service",)
    assert (api.rollback(lab.selection).exit_code, setting(box)) == (0, "old")


def test_an_undo_starts_the_stored_command_and_not_the_inventorys(lab):
    box = lab.add()
    service(lab, box, STANDIN_SETTING="old")
    lab.serve()
    service(lab, box, box.install.command(box.port, "--mistyped"), STANDIN_SETTING="new")
    lab.want(ALPHA)
    report = api.rollout(lab.selection)
    assert (report.exit_code, only(report).outcome) == (1, "rolled-back")
    assert (box.marks(), setting(box)) == ({"stock"}, "old")


def test_a_timeout_needs_no_restart(lab):
    box = lab.add()
    lab.serve()
    box.variables["vllm_service"]["stop_timeout"] = 7
    lab.write_inventory()
    assert only(api.rollout(lab.selection)).outcome == "unchanged"


def test_another_install_and_port_take_over_and_the_old_install_is_left_pristine(lab):
    box = lab.add()
    stock = box.tree()
    lab.serve(ALPHA)
    patched = box.tree()
    newer, port = standin.install(box.folder / "newer", "0.30.0"), standin.free_port()
    box.variables |= {"vllm_python": str(newer.python), "vllm_url": f"http://127.0.0.1:{port}"}
    service(lab, box, newer.command(port))
    lab.want(ALPHA, CRASH)
    assert (api.rollout(lab.selection).exit_code, box.tree(), box.marks()) == (
        1,
        patched,
        {"alpha"},
    )
    lab.serve(ALPHA)
    assert (box.tree(), box.loaded(), set(standin.loaded(port)["marks"])) == (
        stock,
        None,
        {"alpha"},
    )
    assert api.rollback(lab.selection).exit_code == 0
    assert (box.tree(), box.marks(), standin.loaded(port)) == (patched, {"alpha"}, None)
    assert not (newer.site_packages / ".sparkctl").exists()


def test_a_renamed_host_keeps_its_history(lab):
    box = lab.add()
    lab.serve(ALPHA)
    box.name = "renamed"
    lab.write_inventory()
    assert only(api.rollout(lab.selection)).outcome == "unchanged"
    assert (api.rollback(lab.selection).exit_code, box.marks()) == (0, {"stock"})


def test_a_start_line_gets_the_plays_model_and_arguments(lab):
    box = lab.add()
    service(lab, box, box.install.command(box.port) + ' "$@"')
    lab.serve(model="mine", args={"max-model-len": 4096})
    assert box.argv()[-3:] == ["mine", "--max-model-len", "4096"]


# No stop without a way back


def upgrade(box):
    shutil.rmtree(box.site)
    standin.build_site_packages(box.site, "0.30.0")


def edit(box):
    (box.site / "vllm/logger.py").write_text("raise ImportError('half done')\n")


def delete(box):
    (box.site / "vllm/logger.py").unlink()


def change_script(box):
    (box.folder / "start.sh").write_text("exit 1\n")


@pytest.fixture
def scripted(lab):
    box = lab.add()
    (box.folder / "start.sh").write_text(f"exec {box.install.command(box.port)}\n")
    service(lab, box, f"sh {box.folder}/start.sh")
    return box


@pytest.mark.parametrize(
    ("spoil", "told"),
    [(upgrade, "0.30.0"), (edit, "logger.py"), (delete, "logger.py"), (change_script, "start.sh")],
)
def test_a_server_that_could_not_be_started_again_is_not_stopped(lab, scripted, spoil, told):
    lab.serve()
    pid = scripted.pid()
    spoil(scripted)
    assert told in only(api.verify(lab.selection)).problems[0].message
    lab.want(ALPHA)
    (problem,) = only(api.rollout(lab.selection)).problems
    assert (told in problem.message, "--no-way-back" in problem.hint) == (True, True)
    assert scripted.pid() == pid


def test_an_upgrade_is_also_noticed_under_a_server_that_an_undo_started(lab, scripted):
    lab.serve(ALPHA)
    lab.want(ALPHA, CRASH)
    assert only(api.rollout(lab.selection)).outcome == "rolled-back"
    pid = scripted.pid()
    upgrade(scripted)
    (problem,) = only(api.rollout(lab.selection, overwrite=True)).problems
    assert ("--no-way-back" in problem.hint, scripted.pid()) == (True, pid)


def test_a_script_that_is_only_touched_is_no_obstacle(lab, scripted):
    lab.serve()
    os.utime(scripted.folder / "start.sh", (time.time() + 5,) * 2)
    assert only(api.rollout(lab.selection)).outcome == "unchanged"


def test_adding_the_boot_gate_is_no_obstacle(lab, scripted):
    lab.serve()
    script = scripted.folder / "start.sh"
    script.write_text(f"# The boot gate\n{scripted.state_folder}/gate\n\n{script.read_text()}")
    lab.serve(ALPHA)
    assert scripted.marks() == {"alpha"}


def test_an_undo_to_another_version_is_not_called_as_before(lab):
    box = lab.add()
    lab.serve()
    upgrade(box)
    lab.want(UNCONFIRMED, checks=QUICK_LOGS)
    report = api.rollout(lab.selection, no_way_back=True)
    assert (report.exit_code, "not as before" in only(report).problems[-1].message) == (3, True)


def test_an_undo_that_brings_another_command_line_is_not_called_as_before(lab):
    box = lab.add()
    flags = box.folder / "flags"
    flags.write_text("")
    service(lab, box, f"{box.install.command(box.port)} $(cat {flags.parent}/fla*)")
    lab.serve()
    lab.want(CRASH, before_stop=f"echo --block-size 32 > {flags}")
    report = api.rollout(lab.selection)
    assert (report.exit_code, "command line" in only(report).problems[-1].message) == (3, True)


def test_after_a_reinstall_the_undo_brings_the_stored_release_back(lab):
    box = lab.add()
    lab.serve(ALPHA)
    tree = box.tree()
    shutil.rmtree(box.site)
    standin.build_site_packages(box.site)
    lab.want(ALPHA, CRASH)
    assert (api.rollout(lab.selection).exit_code, box.marks(), box.tree()) == (1, {"alpha"}, tree)


def test_a_rollback_is_never_refused_for_want_of_a_way_back(lab):
    box = lab.add()
    lab.serve(ALPHA)
    upgrade(box)
    assert (api.rollback(lab.selection).exit_code, box.marks()) == (0, {"stock"})


def test_ranks_on_different_versions_are_refused(lab):
    lab.add(vllm_cluster="pair", vllm_rank=0)
    lab.add("--headless", version="0.33.0", vllm_cluster="pair", vllm_rank=1)
    lab.want()
    assert "0.33.0 on box2" in api.plan(lab.selection).hosts["box1"].problems[0].message


def test_state_of_format_1_takes_the_launch_of_the_process_that_runs(lab):
    box = lab.add()
    service(lab, box, STANDIN_SETTING="old")
    lab.serve(ALPHA)
    pid, state = box.pid(), box.state()
    del state["launch"], state["stopped"]
    for record in state["history"]:
        change = record["change"]
        change["release"]["recipe"] = change["release"].pop("patches")
        del record["inputs"], change["host"], change["site"], change["vacated"]
        del change["release"]["launch"]
    format_1 = json.dumps({**state, "format": 1})
    (box.state_folder / "state.json").write_text(format_1)
    assert (only(api.rollout(lab.selection)).outcome, box.pid()) == ("unchanged", pid)
    assert box.state()["format"] == 2

    (box.state_folder / "state.json").write_text(format_1)
    service(lab, box, STANDIN_SETTING="new", STANDIN_CRASH="1")
    assert (api.rollout(lab.selection).exit_code, setting(box)) == (1, "old")


def test_a_start_line_whose_key_has_become_empty_is_refused(lab):
    box = lab.add("--api-key", "vllm", vllm_api_key="vllm")
    lab.serve()
    lab.serve(ALPHA)
    service(lab, box, box.install.command(box.port, "--api-key", ""))
    assert "api-key of the service" in only(api.rollout(lab.selection)).problems[0].message

    box.variables["vllm_api_key"] = "another-key"
    service(lab, box, box.install.command(box.port, "--api-key", "another-key"))
    assert (api.rollback(lab.selection).exit_code, box.argv()[-1]) == (0, "another-key")


def test_the_checks_follow_the_port_and_the_key_that_a_start_line_is_given(lab):
    box, port = lab.add(), standin.free_port()
    service(lab, box, box.install.command(box.port) + ' "$@"')
    lab.serve(args={"port": port, "api-key": "open-sesame"})
    assert (box.loaded(), bool(standin.loaded(port))) == (None, True)


def test_a_server_that_was_moved_by_hand_is_found_at_the_inventorys_address(lab, scripted):
    lab.serve()
    assert api.stop(lab.selection).exit_code == 0
    scripted.port = standin.free_port()
    (scripted.folder / "start.sh").write_text(f"exec {scripted.install.command(scripted.port)}\n")
    stored = Store(scripted.state_folder).load().release.launch
    make_service(stored, scripted.state_folder).start()
    wait_for(scripted.loaded)
    scripted.variables["vllm_url"] = f"http://127.0.0.1:{scripted.port}"
    lab.write_inventory()
    assert only(api.rollout(lab.selection)).outcome == "unchanged"
    assert not scripted.state()["stopped"]


def test_stop_does_not_claim_a_server_that_is_not_its_own(lab):
    box = lab.add()
    lab.want()
    with standin.serving(box.install, box.port):
        assert "holds the port" in only(api.stop(lab.selection)).problems[0].message


def test_stop_renews_the_gate_that_must_read_its_state(lab):
    box = lab.add()
    lab.serve()
    (box.state_folder / "gate").write_text("#!/bin/sh\nexit 9\n")
    assert (api.stop(lab.selection).exit_code, api.start(lab.selection).exit_code) == (0, 0)
    assert subprocess.run([box.state_folder / "gate"]).returncode == 0


def test_a_revert_leaves_a_stopped_host_stopped(lab):
    box, _ = lab.add(), lab.add()
    lab.serve()
    api.stop(lab.selection)
    lab.want(ALPHA, before_stop='[ "$SPARKCTL_HOST" = box1 ]')
    assert (api.rollout(lab.selection).exit_code, box.state()["stopped"]) == (1, True)
