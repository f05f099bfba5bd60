"""A rollout lands a release that works, and leaves hosts as they were when it doesn't."""

import json

import pytest

from sparkctl import api
from tests.support import standin
from tests.support.lab import CHECKS
from tests.support.standin import CACHE, CRASH, HARMLESS, marking

ALPHA, BRAVO = marking("alpha"), marking("bravo")


def outcomes(report):
    return [host.outcome for host in report.hosts.values()]


def steps(report, step):
    return [event.hosts for event in report.events if event.kind == "step" and event.tag == step]


def test_a_rollout_starts_a_server_that_is_down_and_a_second_restarts_nothing(lab):
    box = lab.add()
    lab.want(ALPHA, HARMLESS, env={"STANDIN_SETTING": 8}, checks=CHECKS)
    first = api.rollout(lab.selection)
    assert (first.exit_code, outcomes(first)) == (0, ["committed"])
    verdicts = {each.check: each.outcome for each in first.hosts["box1"].checks}
    assert verdicts == dict.fromkeys(["health", "prefix_cache", "output", "logs"], "pass")
    assert box.marks() == {"alpha"}
    assert box.loaded()["env"]["STANDIN_SETTING"] == "8"

    pid = box.pid()
    second = api.rollout(lab.selection)
    assert (second.exit_code, outcomes(second), box.pid()) == (0, ["unchanged"], pid)


def test_a_plan_shows_the_change_and_leaves_no_trace(lab):
    box = lab.add()
    before = box.tree()
    lab.want(ALPHA)
    shown = lab.run("plan", "--diff").stdout
    assert "would change" in shown
    assert '+MARK = "alpha"' in shown
    assert (box.tree(), box.loaded()) == (before, None)
    assert not (box.folder / "state").exists()


def test_an_edit_that_matches_nothing_on_one_host_stops_no_host(lab):
    first, second = lab.add(), lab.add()
    lab.serve()
    sampler = second.site / standin.MARKED_FILES[2]
    sampler.write_text(sampler.read_text().replace('"stock"', '"other"'))
    before = first.pid(), first.tree(), second.pid(), second.tree()
    lab.want(ALPHA)
    report = api.rollout(lab.selection)
    assert (report.exit_code, outcomes(report)) == (1, ["untouched", "refused"])
    assert report.hosts["box2"].patchsets["alpha"].state == "conflict"
    assert (first.pid(), first.tree(), second.pid(), second.tree()) == before


def test_a_silent_cache_killer_is_rolled_back_before_the_second_host_restarts(lab):
    first, second = lab.add(), lab.add()
    lab.serve()
    tree, pid = first.tree(), second.pid()
    lab.want(ALPHA, CACHE, checks=CHECKS)
    ended = lab.run("rollout", "--json", expect=1)
    assert ended.outcomes == ["rolled-back", "untouched"]
    assert ended.hosts["box1"]["problems"][0]["message"].startswith("prefix_cache: ")
    assert (first.tree(), first.marks(), second.pid()) == (tree, {"stock"}, pid)


@pytest.mark.slow
def test_accept_lets_one_known_regression_through(lab):
    lab.add()
    lab.serve()
    lab.want(CACHE, checks=CHECKS)
    lab.run("rollout", "--accept", "output", expect=1)
    assert "(accepted)" in lab.run("rollout", "--accept", "prefix_cache").stdout


@pytest.mark.parametrize("check", ["health", "prefix-cach"])
def test_accept_takes_only_regressions(lab, check):
    with pytest.raises(api.BadInput, match=check):
        api.rollout(lab.selection, accept=[check])


@pytest.mark.slow
def test_a_crash_shows_the_engines_own_exception(lab):
    box = lab.add()
    lab.serve(ALPHA)
    tree = box.tree()
    lab.want(ALPHA, CRASH)
    shown = lab.run("rollout", expect=1).stdout
    assert "AttributeError" in shown
    assert "box1: rolled back; runs release" in shown
    assert (box.tree(), box.marks()) == (tree, {"alpha"})


def test_a_host_that_was_down_is_down_again_after_a_failure(lab):
    box = lab.add()
    tree = box.tree()
    lab.want({**ALPHA, "confirm": ["never logged"]})
    report = api.rollout(lab.selection)
    assert (report.exit_code, report.hosts["box1"].running) == (1, False)
    assert (box.tree(), box.loaded()) == (tree, None)


@pytest.mark.slow
def test_a_playbook_can_waive_a_confirmation(lab):
    lab.add()
    lab.want(
        {**ALPHA, "confirm": ["never logged"]}, patchsets=[{"name": "alpha", "confirm": False}]
    )
    assert api.rollout(lab.selection).exit_code == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("on_failure", "ends_as", "marks"),
    [("rollback", "rolled-back", {"alpha"}), ("halt", "committed", {"bravo"})],
)
def test_on_failure_decides_the_fate_of_earlier_waves(lab, on_failure, ends_as, marks):
    first, second, third = lab.add(), lab.add(), lab.add()
    lab.serve(ALPHA)
    tree, pid = second.tree(), third.pid()
    only_on_the_first = {"run": '[ "$SPARKCTL_HOST" = box1 ]'}
    lab.want(BRAVO, on_failure=on_failure, checks={**CHECKS, "commands": [only_on_the_first]})
    report = api.rollout(lab.selection, yes=True)
    assert (report.exit_code, outcomes(report)) == (1, [ends_as, "rolled-back", "untouched"])
    assert (first.marks(), second.marks(), second.tree(), third.pid()) == (
        marks,
        {"alpha"},
        tree,
        pid,
    )


@pytest.mark.slow
def test_a_revert_leaves_each_host_as_it_was_found(lab):
    down, edited, failing = lab.add(), lab.add(), lab.add()
    lab.serve(ALPHA)
    down.kill_server()
    with (edited.site / standin.MARKED_FILES[0]).open("a") as file:
        file.write("# by hand\n")
    trees = [box.tree() for box in lab.boxes]
    lab.want(BRAVO, serial=[2, 1], before_stop=f'[ "$SPARKCTL_HOST" != {failing.name} ]')
    report = api.rollout(lab.selection, yes=True, overwrite=True)
    assert (report.exit_code, outcomes(report)) == (1, ["rolled-back"] * 3)
    assert [box.tree() for box in lab.boxes] == trees
    assert (down.loaded(), edited.marks()) == (None, {"alpha"})
    lab.want()
    assert outcomes(api.rollback(lab.selection, overwrite=True)) == ["committed"] * 3
    assert [box.marks() for box in lab.boxes] == [{"stock"}] * 3


@pytest.mark.slow
def test_a_failure_cancels_the_rest_of_its_wave(lab):
    loading, crashing = lab.add(), lab.add()
    lab.want(ALPHA, serial=2, checks={"health": {"timeout": 3600}})
    loading.variables["vllm_service"]["env"]["STANDIN_START_SECONDS"] = "3600"
    crashing.variables["vllm_service"]["env"]["STANDIN_CRASH"] = "1"
    lab.write_inventory()
    tree = loading.tree()
    report = api.rollout(lab.selection)
    assert (report.exit_code, report.hosts["box1"].problems) == (1, [])
    assert (loading.tree(), loading.phase()) == (tree, None)


@pytest.mark.slow
def test_a_server_that_does_not_come_back_from_its_undo_needs_a_person(lab):
    box = lab.add()
    service, broken = box.variables["vllm_service"], box.folder / "broken"
    service["command"] = f"test ! -e {broken} && {service['command']}"
    lab.write_inventory()
    lab.serve()
    tree = box.tree()
    lab.want(ALPHA, before_stop=f"touch {broken}")
    shown = lab.run("rollout", expect=3).stdout
    assert "box1: needs attention; is down, with release stock" in shown
    assert "the former release did not come back" in shown
    assert box.tree() == tree


def test_an_unreachable_host_stops_every_wave(lab):
    reachable = lab.add()
    lab.add(ansible_connection="ssh", ansible_host="127.0.0.1", ansible_port=standin.free_port())
    lab.want(ALPHA)
    report = api.rollout(lab.selection)
    assert (report.exit_code, outcomes(report)) == (1, ["untouched", "refused"])
    assert reachable.loaded() is None


def test_a_stranger_on_the_port_is_neither_killed_nor_taken_for_the_release(lab):
    box = lab.add()
    lab.want(ALPHA)
    with standin.serving(box.install, box.port) as stranger:
        report = api.rollout(lab.selection)
        assert (report.exit_code, box.pid(), box.marks()) == (1, stranger.pid, {"stock"})
    assert str(stranger.pid) in report.hosts["box1"].problems[0].message


def test_dropping_a_patch_set_needs_a_yes(lab):
    box = lab.add()
    stock = box.tree()
    lab.serve(ALPHA, env={"STANDIN_SETTING": "1"})
    lab.want()
    refusal = api.rollout(lab.selection).hosts["box1"].problems[0]
    assert ("alpha" in refusal.message, "--yes" in refusal.hint) == (True, True)
    assert box.marks() == {"alpha"}
    assert api.rollout(lab.selection, yes=True).exit_code == 0
    assert (box.tree(), box.marks()) == (stock, {"stock"})


@pytest.mark.slow
def test_a_wrong_api_key_is_found_before_any_stop_and_no_key_is_shown_or_stored(lab):
    box = lab.add("--api-key", "sesame-street", vllm_api_key="sesame-street")
    lab.serve()
    lab.want(ALPHA, CRASH)
    printed = [lab.run("rollout", "--json", "-v", expect=1), lab.run("logs"), lab.run("history")]
    stored = [box.state_folder / "state.json", *box.state_folder.glob("blobs/*")]
    assert "sesame" not in repr(printed) + repr([path.read_bytes() for path in stored])

    pid = box.pid()
    assert "API key" in lab.run("rollout", "-e", "vllm_api_key=wrong", expect=1).stdout
    assert box.pid() == pid


@pytest.mark.slow
def test_hooks_run_around_each_restart_and_after_an_undo(lab):
    box = lab.add()
    lab.serve()
    diary = box.folder / "diary"
    hooks = {
        "before_stop": f'echo "leave $SPARKCTL_HOST" >> {diary}',
        "after_commit": f'echo "join $SPARKCTL_RELEASE" >> {diary}',
        "drain": 5,
    }
    lab.want(CRASH, **hooks)
    api.rollout(lab.selection)
    lab.want(ALPHA, **hooks)
    release = api.rollout(lab.selection).hosts["box1"].release
    assert diary.read_text().splitlines() == [
        "leave box1",
        "join stock",
        "leave box1",
        f"join {release}",
    ]


@pytest.mark.slow
def test_a_host_that_cant_rejoin_keeps_its_release_and_halts_the_run(lab):
    first, second = lab.add(), lab.add()
    lab.want(ALPHA, after_commit="echo no balancer; exit 7")
    report = api.rollout(lab.selection)
    assert (report.exit_code, outcomes(report)) == (3, ["needs-attention", "untouched"])
    assert "no balancer" in report.hosts["box1"].problems[0].message
    assert (first.marks(), second.loaded()) == ({"alpha"}, None)


@pytest.mark.slow
def test_identical_hosts_share_one_composition_and_a_different_one_gets_its_own(lab, monkeypatch):
    from sparkctl.release.patches import Patches

    for _ in range(4):
        odd = lab.add()
    with (odd.site / standin.MARKED_FILES[0]).open("a") as file:
        file.write("# a vendor's\n")
    composed, compose = [], Patches.compose
    monkeypatch.setattr(Patches, "compose", lambda *args: composed.append(1) or compose(*args))
    lab.want(ALPHA)
    report = api.plan(api.Selection(project=lab.project, forks=1))
    assert len(composed) == len({host.target for host in report.hosts.values()}) == 2
    assert report.hosts["box4"].off_record == [standin.MARKED_FILES[0]]


@pytest.mark.slow
def test_only_a_release_with_env_has_a_compile_cache_and_it_goes_with_the_release(lab):
    box = lab.add()
    caches = box.folder / "cache/sparkctl"
    lab.serve(ALPHA)
    assert not caches.exists()
    lab.serve(ALPHA, env={"STANDIN_SETTING": "1"})
    (own,) = caches.iterdir()
    (caches / "0123456789ab").mkdir()  # another install's
    lab.want(ALPHA, env={"STANDIN_CRASH": "1"})
    assert api.rollout(lab.selection).exit_code == 1
    assert set(caches.iterdir()) == {own, caches / "0123456789ab"}


@pytest.mark.slow
def test_every_command_connects_the_same_way(lab, sshd, connection):
    box = lab.add(**sshd.variables(connection))
    lab.want(ALPHA)
    for command in ("plan", "rollout", "verify", "status", "history", "logs", "rollback"):
        assert list(json.loads(lab.run(command, "--json").stdout)["hosts"]) == ["box1"]
    assert box.marks() == {"stock"}
    assert "box1: error" in lab.run("status", "-e", "ansible_user=nobody-here", expect=1).stderr
