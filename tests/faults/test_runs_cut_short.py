"""`rollback` after a run that ended early, and undos that have more to tell than success."""

from dataclasses import replace

import pytest
import yaml

from sparkctl import api
from sparkctl.agent import transaction
from sparkctl.agent.errors import AgentError
from sparkctl.agent.messages import ServiceStatus
from sparkctl.agent.supervisor import Supervisor
from sparkctl.agent.transaction import Transaction
from sparkctl.deploy import deployment, planning
from tests.faults import toy
from tests.faults.observers import Died, at_step, die, fail, outcomes
from tests.faults.rig import Killed


def killed(rig, command, name, step="commit", **options):
    with pytest.raises(Died):
        command(rig.selection, observer=at_step(step, name, die), **options)
    for machine in rig.machines:
        machine.end_lease()


@pytest.fixture
def fleet(make_rig):
    """Three hosts on alpha, whose playbook wants bravo, one host at a time."""
    with make_rig(3, clustered=False) as rig:
        rig.roll_out("alpha")
        toy.want(rig.project, "bravo", serial=1, on_failure="halt")
        yield rig


def test_after_a_halt_a_rollback_leaves_the_hosts_that_the_run_did_not_change(fleet):
    api.rollout(fleet.selection, observer=at_step("commit", "rank1", fail))
    assert fleet.serves() == ["bravo", "alpha", "alpha"]
    assert outcomes(api.rollback(fleet.selection)) == (0, ["committed", "unchanged", "unchanged"])
    assert fleet.serves() == ["alpha"] * 3
    api.rollback(fleet.selection)
    assert fleet.serves() == ["stock"] * 3


@pytest.mark.parametrize("gone", ["rank0", "rank1"])
def test_a_rollback_goes_by_what_each_host_noted_whoever_is_left(fleet, gone):
    for _ in range(2):  # the rerun changes nothing, and must not make the hosts forget
        api.rollout(fleet.selection, observer=at_step("commit", "rank1", fail))
    del fleet.hosts[gone]
    fleet.write_inventory()
    assert api.rollback(fleet.selection).exit_code == 0
    assert fleet.serves() == ["bravo" if gone == "rank0" else "alpha", "alpha", "alpha"]


def test_a_rollout_that_changed_no_host_does_not_hold_up_a_rollback(fleet):
    api.rollout(fleet.selection, observer=at_step("commit", "rank0", fail))
    assert (api.rollback(fleet.selection).exit_code, fleet.serves()) == (0, ["stock"] * 3)


@pytest.mark.parametrize("pending", ["rank0", "rank1", "rank2"])
def test_a_rollback_takes_back_just_the_rollout_whose_controller_died(fleet, pending):
    killed(fleet, api.rollout, pending)
    assert (api.rollback(fleet.selection).exit_code, fleet.serves()) == (0, ["alpha"] * 3)


@pytest.mark.parametrize("guard_acts", [False, True])
@pytest.mark.parametrize("pending", ["rank0", "rank1"])
def test_a_rollback_that_is_run_again_ends_where_the_first_would_have(fleet, pending, guard_acts):
    api.rollout(fleet.selection)
    killed(fleet, api.rollback, pending)
    for machine in fleet.machines if guard_acts else ():
        machine.let_the_guard_act()
    assert (api.rollback(fleet.selection).exit_code, fleet.serves()) == (0, ["alpha"] * 3)


def test_the_newest_run_decides_between_two_releases_that_lead_to_each_other(fleet):
    api.rollout(fleet.selection)
    toy.want(fleet.project, "alpha", serial=1, on_failure="halt")
    api.rollout(fleet.selection, observer=at_step("commit", "rank1", fail))
    assert (api.rollback(fleet.selection).exit_code, fleet.serves()) == (0, ["bravo"] * 3)


def test_hosts_that_were_changed_apart_each_take_their_own_step_back(fleet):
    api.rollout(replace(fleet.selection, hosts="rank0"))
    api.rollback(fleet.selection)
    assert fleet.serves() == ["alpha", "stock", "stock"]


def in_two_plays(rig):
    """The first host has a play of its own."""
    path = rig.project / "playbooks/site.yml"
    (play,) = yaml.safe_load(path.read_text())
    path.write_text(yaml.safe_dump([play | {"hosts": "rank0"}, play | {"hosts": "rank1,rank2"}]))


@pytest.mark.parametrize(("halts", "left"), [(True, "bravo"), (False, "alpha")])
def test_a_play_that_a_halted_run_left_alone_is_not_rolled_back(fleet, halts, left):
    api.rollout(replace(fleet.selection, hosts="rank0"))
    in_two_plays(fleet)
    api.rollout(fleet.selection, observer=at_step("commit", "rank2", fail) if halts else None)
    assert (api.rollback(fleet.selection).exit_code, fleet.serves()) == (
        0,
        [left, "alpha", "alpha"],
    )


def test_a_rollback_that_is_run_again_leaves_a_play_that_it_had_finished(fleet):
    api.rollout(fleet.selection)
    in_two_plays(fleet)
    api.rollback(fleet.selection, observer=at_step("commit", "rank2", fail))
    assert (api.rollback(fleet.selection).exit_code, fleet.serves()) == (0, ["alpha"] * 3)


def test_a_rollback_brings_a_host_that_stays_back_into_service(fleet, tmp_path, monkeypatch):
    out = tmp_path / "out"
    hooks = {"before_stop": f"touch {out}", "after_commit": f"rm {out}"}
    toy.want(fleet.project, "bravo", serial=1, **hooks)
    killed(fleet, api.rollout, "rank1", step="stop")
    assert out.exists()
    monkeypatch.setattr(deployment.UnitServer, "answers", lambda _: True)
    report = api.rollback(replace(fleet.selection, hosts="rank1"))
    assert (outcomes(report), out.exists()) == ((0, ["unchanged"]), False)


def test_a_clusters_rollback_that_rank_0_had_committed_is_finished_and_no_more(make_rig):
    with make_rig(2) as rig, pytest.MonkeyPatch.context() as patches:
        rig.roll_out("alpha")
        rig.roll_out("bravo")
        worker, commit = rig.machines[1], Transaction.commit

        def commit_on_rank_0(self, *arguments):
            return die() if self.store.folder == worker.store.folder else commit(self, *arguments)

        patches.setattr(Transaction, "commit", commit_on_rank_0)
        killed(rig, api.rollback, "nobody")
        patches.undo()
        assert worker.store.phase() == "prepared"
        assert (api.rollback(rig.selection).exit_code, rig.serves()) == (0, ["alpha"] * 2)


@pytest.mark.parametrize("command", [api.rollback, api.rollout])
def test_a_recovery_that_leaves_the_server_down_needs_a_person(fleet, monkeypatch, command):
    def refuse():
        raise AgentError("no such unit")

    killed(fleet, api.rollout, "rank0")
    monkeypatch.setattr(fleet.machines[0].server, "start", refuse)
    report = command(fleet.selection)
    assert (report.exit_code, report.hosts["rank0"].outcome) == (3, "needs-attention")


def test_a_rollback_that_fails_on_one_host_goes_on_for_the_rest_of_its_wave(fleet):
    fleet.roll_out("bravo")
    one_by_one = replace(fleet.selection, forks=1)
    assert api.rollback(one_by_one, observer=at_step("commit", "rank0", fail)).exit_code == 1
    assert fleet.serves() == ["bravo", "alpha", "alpha"]


def test_a_reverted_host_that_cant_rejoin_needs_a_person(fleet):
    only_bravo = f"test -e {fleet.machines[0].site}/vllm/part_bravo -o $SPARKCTL_HOST != rank0"
    toy.want(fleet.project, "bravo", serial=1, after_commit=only_bravo)
    report = api.rollout(fleet.selection, observer=at_step("commit", "rank1", fail))
    assert outcomes(report) == (3, ["needs-attention", "rolled-back", "untouched"])
    assert fleet.serves() == ["alpha"] * 3


def test_a_server_that_was_never_stopped_is_not_judged_as_a_new_start(make_rig, monkeypatch):
    """Its restart policy had started it again once, long before."""
    with make_rig() as rig:
        (machine,) = rig.machines
        rig.roll_out("alpha")
        monkeypatch.setattr(machine.server, "status", lambda: ServiceStatus(True, restarts=1))
        monkeypatch.setattr(deployment.UnitServer, "answers", lambda _: True)
        monkeypatch.setattr(deployment.UnitServer, "version", lambda _: b"")
        monkeypatch.setattr(planning, "preflight", lambda *_: None)
        toy.want(rig.project, "bravo", before_stop="false", checks={})
        assert (api.rollout(rig.selection).exit_code, machine.serves()) == (1, "alpha")


def test_a_file_that_an_undo_must_leave_keeps_its_original(make_rig):
    with make_rig() as rig:
        (machine,) = rig.machines
        toy.want(rig.project, "alpha")
        edit = at_step("commit", "rank0", lambda: (machine.site / "vllm/part_1.py").write_text("#"))
        report = api.rollout(rig.selection, observer=edit)
        (copy,) = machine.store.folder.glob("kept/*/vllm/*")
        assert (report.exit_code, copy.read_text()) == (3, 'MARK = "stock"\n')
        assert str(copy.parents[1]) in report.hosts["rank0"].problems[-1].message


def test_a_host_that_is_back_before_its_docker_is_asked_again(make_rig):
    with make_rig() as rig:
        (machine,) = rig.machines
        rig.roll_out("alpha")
        refusals, make_site, stop = (
            [AgentError("no Docker")],
            transaction.make_site,
            machine.server.stop,
        )

        def make_site_at_last(*arguments):
            if refusals:
                raise refusals.pop()
            return make_site(*arguments)

        def reboot():
            machine.server.stop, transaction.make_site = stop, make_site_at_last
            raise Killed

        machine.server.stop = reboot
        assert (rig.roll_out("bravo").exit_code, refusals) == (0, [])


def test_an_earlier_commit_of_the_same_release_does_not_pass_for_this_one(make_rig, monkeypatch):
    def refuse(*_):
        raise AgentError("the commit failed")

    with make_rig() as rig:
        for mark in ("bravo", "alpha"):
            rig.roll_out(mark)
        monkeypatch.setattr(Transaction, "commit", refuse)
        assert outcomes(rig.roll_out("bravo")) == (1, ["rolled-back"])
        assert rig.serves() == ["alpha"]


def test_a_bug_in_the_agent_is_undone_and_reported_as_a_bug(make_rig, monkeypatch):
    with make_rig() as rig:
        rig.roll_out("alpha")
        monkeypatch.setattr(Transaction, "commit", lambda *_: 1 / 0)
        report = rig.roll_out("bravo")
        assert (outcomes(report), rig.serves()) == ((70, ["rolled-back"]), ["alpha"])
        assert "ZeroDivisionError" in report.hosts["rank0"].problems[0].message


@pytest.mark.parametrize(
    "service", [{"kind": "systemd", "unit": "vllm"}, {"kind": "container", "name": "vllm"}]
)
def test_a_supervisor_undoes_what_a_boot_finds_pending_and_then_ends(make_rig, service):
    with make_rig() as rig:
        (machine,) = rig.machines
        rig.hosts["rank0"]["vllm_service"] = service
        rig.write_inventory()
        rig.roll_out("alpha")

        toy.want(rig.project, "bravo")
        killed(rig, api.rollout, "rank0")
        assert machine.serves() == "bravo"
        supervisor = Supervisor(Transaction(machine.store))
        assert supervisor.step()
        assert machine.serves() == "alpha"
        machine.server.stop()
        assert not supervisor.step()
        assert machine.serves() is None
