"""What happens around rollouts in an operator's ordinary week."""

import shutil
import subprocess

import pytest

from sparkctl import api
from sparkctl.agent.settings import Launch, ProcessSettings
from sparkctl.patching.environment import MODULE
from sparkctl.release.keys import with_secrets_of
from tests.support.lab import wait_for
from tests.support.needs import need
from tests.support.standin import marking

ALPHA, BRAVO = marking("alpha"), marking("bravo")


@pytest.fixture
def balancer(lab):
    """A file that is there while a host is out of service, one that breaks it, and the hooks."""
    out, away = lab.folder / "out", lab.folder / "away"
    return (
        out,
        away,
        {"before_stop": f"touch {out}", "after_commit": f"[ ! -e {away} ] && rm {out}"},
    )


def test_an_after_commit_that_failed_is_owed_until_a_run_makes_it(lab, balancer):
    box, (out, away, hooks) = lab.add(), balancer
    away.touch()
    lab.want(ALPHA, **hooks)
    assert api.rollout(lab.selection).exit_code == 3
    assert "after_commit has not run" in lab.run("status", expect=3).stdout
    assert (api.verify(lab.selection).exit_code, api.rollout(lab.selection).exit_code) == (1, 3)
    away.unlink()
    pid = box.pid()
    assert (api.rollout(lab.selection).exit_code, out.exists(), box.pid()) == (0, False, pid)
    lab.run("status")


@pytest.mark.slow
def test_the_guard_starts_the_stored_launch_and_rejoins_the_balancer(lab, balancer):
    box, (out, _, hooks) = lab.add(), balancer
    lab.serve(ALPHA)
    box.variables["vllm_service"]["env"]["STANDIN_START_SECONDS"] = "3600"
    lab.write_inventory()
    lab.want(BRAVO, confirm_timeout=3, **hooks)
    controller = lab.launch("rollout", "--yes")
    wait_for(lambda: box.phase() == "swapped")
    controller.kill()
    wait_for(lambda: not out.exists() and not (box.state_folder / "rejoin.json").exists())
    assert box.marks() == {"alpha"}
    lab.run("status")


def test_a_rotated_key_is_rolled_out_and_a_rollback_keeps_it(lab):
    box = lab.add()

    def rotate(key):
        box.variables["vllm_api_key"] = box.variables["vllm_service"]["env"]["VLLM_API_KEY"] = key
        lab.write_inventory()

    rotate("first-key")
    lab.serve()
    lab.serve(ALPHA)
    rotate("second-key")
    assert (api.rollout(lab.selection).exit_code, box.environment()["VLLM_API_KEY"]) == (
        0,
        "second-key",
    )
    rotate("third-key")
    assert (api.rollback(lab.selection).exit_code, box.marks()) == (0, {"stock"})
    assert box.environment()["VLLM_API_KEY"] == "third-key"


def test_a_key_that_has_moved_does_not_block_a_rollback(lab):
    box = lab.add("--api-key", "first-key", vllm_api_key="first-key")
    lab.serve(BRAVO)
    service = box.variables["vllm_service"]
    service["command"] = box.install.command(box.port)
    box.variables["vllm_api_key"] = service["env"]["VLLM_API_KEY"] = "second-key"
    lab.write_inventory()
    lab.serve(ALPHA)
    lab.run("rollback")
    assert (box.marks(), box.argv()[-1]) == ({"bravo"}, "second-key")


def test_a_key_among_a_releases_files_is_renewed_by_a_rollback(lab):
    box = lab.add()
    lab.serve()
    for key, patchset in (("first-key", BRAVO), ("second-key", ALPHA)):
        box.variables["vllm_api_key"] = key
        lab.write_inventory()
        lab.want(patchset, env={"VLLM_API_KEY": key, "STANDIN_MARK": key[0]})
        lab.run("rollout", "--yes")
    lab.run("rollback")
    module = (box.install.site_packages / MODULE).read_text()
    assert (box.marks(), "second-key" in module, "'f'" in module) == ({"bravo"}, True, True)
    lab.run("rollback")
    assert box.marks() == {"stock"}


def test_a_hook_that_fails_blocks_only_the_rollback_of_a_server_that_answers(lab):
    box = lab.add()
    lab.serve(ALPHA)
    lab.want(ALPHA, before_stop="false")
    assert (api.rollback(lab.selection).exit_code, box.marks()) == (1, {"alpha"})
    box.kill_server()
    assert (api.rollback(lab.selection).exit_code, box.marks()) == (0, {"stock"})


def test_a_start_line_takes_a_key_of_another_length():
    old, new = (
        Launch(service=ProcessSettings(kind="process", command=f'serve --api-key "sk-{it}" -x'))
        for it in ("a" * 40, "b" * 20)
    )
    assert with_secrets_of(old, new) == new


def test_a_rollback_needs_no_free_space(lab):
    box = lab.add()
    state = box.folder / "state"
    state.mkdir()
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m,mode=700", "tmpfs", state])
    need(mounted.returncode == 0, "mounting a small file system needs root")
    try:
        lab.serve(ALPHA)
        subprocess.run(f"head -c 8000000 /dev/zero > {state}/other-data", shell=True)
        assert shutil.disk_usage(state).free == 0
        assert (api.rollback(lab.selection).exit_code, box.marks()) == (0, {"stock"})
    finally:
        subprocess.run(["umount", "--lazy", state], check=True)


def test_a_patched_install_shows_it_when_its_state_is_gone(lab):
    box = lab.add()
    lab.serve(ALPHA)
    box.kill_server()
    moved = (box.folder / "state").rename(box.folder / "elsewhere")
    lab.want()
    found = api.status(lab.selection).found["box1"]
    assert (found.release, found.needs_attention, "reinstall" in found.notes[0]) == (
        "unknown",
        True,
        True,
    )
    for report in (
        api.verify(lab.selection),
        api.rollout(lab.selection),
        api.rollback(lab.selection, to="stock"),
    ):
        assert "no record" in report.hosts["box1"].problems[0].message
    box.variables["sparkctl_state_dir"] = str(moved)
    lab.write_inventory()
    assert (api.rollback(lab.selection).exit_code, box.marks()) == (0, {"stock"})
    assert not (box.site / ".sparkctl").exists()


def test_a_second_server_on_one_install_never_stops_the_first(lab):
    first = lab.add()
    shared = {name: first.variables[name] for name in ("vllm_python", "sparkctl_state_dir")}
    lab.serve()
    second, pid = lab.add(**shared), first.pid()
    second.variables["vllm_service"]["command"] = first.install.command(second.port)
    lab.write_inventory()
    lab.want(ALPHA)
    assert "one install" in lab.run("rollout", "--hosts", "box2", expect=1).stdout
    lab.serve()
    assert (first.pid(), second.marks()) == (pid, {"stock"})


def test_a_rollback_patches_no_install_that_is_now_shared(lab):
    first = lab.add()
    lab.serve(ALPHA)
    second = lab.add(**{it: first.variables[it] for it in ("vllm_python", "sparkctl_state_dir")})
    second.variables["vllm_service"]["command"] = first.install.command(second.port)
    lab.write_inventory()
    lab.want()
    lab.run("rollout", "--yes", "--hosts", "box1")
    lab.run("rollout", "--hosts", "box2")
    assert "one install" in lab.run("rollback", "--hosts", "box1", expect=1).stdout


def test_other_users_cant_read_a_secret_that_travels_among_the_files(lab):
    box = lab.add()
    module = box.site / "vllm/_sparkctl_env.py"
    lab.serve(env={"STANDIN_SETTING": "1"})
    assert module.stat().st_mode & 0o004
    lab.serve(env={"STANDIN_TOKEN": "open-sesame"})
    assert (box.loaded()["env"]["STANDIN_TOKEN"], module.stat().st_mode & 0o077) == (
        "open-sesame",
        0,
    )
