"""Faults during `compare` and `bisect`. benchmarks/faults.py has each fault at each step."""

import pytest

from sparkctl import checks
from sparkctl.checks.verdict import failed
from tests.faults.experiments import Bisecting, Comparing
from tests.faults.sweeps import NEW, OLD, Sweeps, agent_killed, disk_full, host_lost, io_error

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]
FEWEST_STEPS = 50


@pytest.mark.parametrize(
    ("command", "fault"),
    [
        (Comparing, host_lost),
        (Comparing, io_error),
        (Bisecting, agent_killed),
        (Bisecting, disk_full),
    ],
)
def test_the_report_is_true_and_the_host_recovers(make_rig, command, fault):
    with make_rig(rig=command) as rig:
        assert (
            Sweeps(rig, every=13).with_the_controller_watching(fault, failing=True) > FEWEST_STEPS
        )


@pytest.mark.parametrize("command", [Comparing, Bisecting])
def test_a_power_cut(make_rig, command):
    with make_rig(rig=command) as rig:
        assert Sweeps(rig, every=13).power_cuts(failing=True) > FEWEST_STEPS


def test_all_ranks_of_a_cluster_start_each_candidate_and_return(make_rig):
    with make_rig(ranks=2, rig=Comparing) as rig:
        rig.roll_out(OLD)
        assert rig.experiment(NEW).exit_code == 0
        assert [it.server.starts for it in rig.machines] == [[OLD, NEW, "stock", OLD]] * 2


@pytest.mark.parametrize(("slow_starts", "culprits"), [(1, []), (4, ["patchsets.marks"])])
def test_a_slowdown_counts_only_if_a_second_start_shows_it(make_rig, slow_starts, culprits):
    with make_rig(rig=Bisecting) as rig, pytest.MonkeyPatch.context() as patch:
        rig.roll_out(OLD)
        starts, asked = rig.machines[0].server.starts, []

        def judge(*_, only, **__):
            asked.append({*only})
            is_slow = starts[-1] == NEW and starts.count(NEW) <= slow_starts
            slow = failed("performance.decode", "slower").but(provisional=True)
            return checks.Judgement((slow,) * is_slow, checks.Evidence())

        patch.setattr(checks, "judge", judge)
        assert rig.experiment(NEW).culprits == culprits
        assert starts == [OLD, *[NEW] * max(slow_starts, 2), OLD]
        assert asked == [set(), *[{"performance.decode"}] * (len(asked) - 1)]
