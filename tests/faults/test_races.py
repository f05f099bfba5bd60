"""The host changes between two steps of a run, and the later step must notice."""

import shutil
from dataclasses import replace

import pytest

from sparkctl import api
from sparkctl.checks.verdict import passed
from sparkctl.deploy.fleet import Fleet
from tests.faults import rig as rig_module
from tests.faults import toy
from tests.faults.observers import at_step, fail, outcomes


@pytest.fixture
def rig(make_rig):
    """On alpha, and its playbook wants bravo."""
    with make_rig() as rig:
        rig.roll_out("alpha")
        toy.want(rig.project, "bravo")
        yield rig


def problems(report, host="rank0"):
    return "\n".join(problem.message for problem in report.hosts[host].problems)


def upgrade(machine):
    for folder in (machine.site / "vllm", *machine.site.glob("*.dist-info")):
        shutil.rmtree(folder)
    toy.build(machine.site, version="0.30.0")


def test_a_server_that_starts_on_other_files_is_not_committed(rig, monkeypatch):
    def as_if_its_launcher_had_skipped_the_release(site, paths):
        return dict.fromkeys(paths) if rig.serves() == ["bravo"] else None

    monkeypatch.setattr(
        rig_module._Site, "served_hashes", as_if_its_launcher_had_skipped_the_release
    )
    checks = {"output": False, "prefix_cache": False, "performance": False}
    toy.want(rig.project, "bravo", checks=checks)
    monkeypatch.setattr("sparkctl.checks.await_health", lambda *_, **__: passed("health", "up"))
    report = api.rollout(rig.selection)
    assert "the server that started lacks the release's" in problems(report)
    assert rig.serves() == ["alpha"]


def test_a_plan_that_another_run_has_overtaken_is_refused(rig, monkeypatch):
    def hold_after_another_run(fleet, *arguments):
        monkeypatch.undo()
        toy.want(rig.project, "alpha")
        assert api.rollout(rig.selection, restart=True).exit_code == 0
        fleet.hold(*arguments)

    monkeypatch.setattr(Fleet, "hold", hold_after_another_run)
    report = api.rollout(rig.selection)
    assert "another change reached the host" in problems(report)
    assert (outcomes(report), rig.serves()) == ((1, ["refused"]), ["alpha"])


def test_a_file_that_is_edited_after_the_plan_stops_nothing(rig):
    edited = rig.machines[0].site / "vllm/part_1.py"
    edit = at_step("stage", "rank0", lambda: edited.write_text("# mine"))
    report = api.rollout(rig.selection, observer=edit)
    assert "changed by someone else after the plan" in problems(report)
    assert (rig.machines[0].server.starts, edited.read_text()) == (["alpha"], "# mine")


def test_a_file_that_was_edited_before_the_plan_is_not_overwritten(rig):
    edited = rig.machines[0].site / "vllm/part_1.py"
    edited.write_text("# mine")
    assert "changed by hand" in problems(api.rollout(rig.selection))
    assert edited.read_text() == "# mine"


def test_an_upgrade_in_mid_change_is_neither_committed_nor_laid_over(rig):
    (machine,) = rig.machines
    report = api.rollout(
        rig.selection, observer=at_step("commit", "rank0", lambda: upgrade(machine))
    )
    assert outcomes(report) == (3, ["needs-attention"])
    assert "vLLM was upgraded during the change, so no file was restored" in problems(report)
    assert "alpha" not in "".join(map(str, machine.tree()))


def test_a_controller_whose_lease_has_lapsed_takes_no_further_step(rig):
    (machine,) = rig.machines
    report = api.rollout(rig.selection, observer=at_step("stop", "rank0", machine.end_lease))
    assert "the lease lapsed" in problems(report)
    assert (report.exit_code, machine.server.starts) == (1, ["alpha"])


def test_a_revert_leaves_a_host_that_another_run_has_changed_since(make_rig):
    with make_rig(2, clustered=False) as rig:

        def overtake_rank0_and_fail():
            rig.machines[0].end_lease()
            toy.want(rig.project, "bravo")
            assert api.rollout(replace(rig.selection, hosts="rank0")).exit_code == 0
            fail()

        toy.want(rig.project, "alpha", serial=1)
        observer = at_step("commit", "rank1", overtake_rank0_and_fail)
        report = api.rollout(rig.selection, observer=observer)
        assert "another run has changed it since" in problems(report)
        assert (report.exit_code, rig.serves()[0]) == (3, "bravo")
