"""Each fault at each file-system step. benchmarks/faults.py has more clusters and recoveries."""

import pytest

from sparkctl.agent import durable
from sparkctl.agent.sites import directory
from tests.faults.launches import Upgrading
from tests.faults.rig import Machine
from tests.faults.sweeps import FAULTS, Sweeps, disk_full, host_lost

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]
both_ends = pytest.mark.parametrize("failing", [False, True], ids=["commit", "undo"])
FEWEST_STEPS = 50


@both_ends
@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
def test_the_report_is_true_and_the_host_recovers(make_rig, fault, failing):
    with make_rig() as rig:
        assert Sweeps(rig).with_the_controller_watching(fault, failing=failing) > FEWEST_STEPS


@both_ends
def test_a_kill_and_another_during_the_recovery(make_rig, failing):
    with make_rig() as rig:
        kills = Sweeps(rig).sigkill_and_again_in_recovery(failing=failing, by_the_guard_only=True)
        assert kills > FEWEST_STEPS


@both_ends
def test_a_power_cut(make_rig, failing):
    with make_rig() as rig:
        assert Sweeps(rig).power_cuts(failing=failing) > FEWEST_STEPS


@pytest.mark.parametrize(("fault", "failing"), [(host_lost, False), (disk_full, True)])
def test_a_change_of_runtime_and_launch(make_rig, fault, failing):
    with make_rig(rig=Upgrading) as rig:
        assert Sweeps(rig).with_the_controller_watching(fault, failing=failing) > FEWEST_STEPS


def test_a_power_cut_in_a_change_of_runtime_and_launch(make_rig):
    with make_rig(rig=Upgrading) as rig:
        assert Sweeps(rig).power_cuts(failing=False) > FEWEST_STEPS


@pytest.mark.parametrize("rank", [0, 1])
def test_a_cluster_that_loses_a_rank_never_stays_split(make_rig, rank):
    with make_rig(ranks=2) as rig:
        faults = Sweeps(rig).with_the_controller_watching(host_lost, failing=False, rank=rank)
        assert faults > FEWEST_STEPS


def _create_without_fsync(path, data, mode=0o600, owner=None):
    path.unlink(missing_ok=True)
    path.write_bytes(data)
    path.chmod(mode)


@pytest.mark.parametrize(
    ("owner", "name", "weakened"),
    [
        (durable, "create", _create_without_fsync),
        (durable, "sync", lambda folder: None),
        (directory, "_bytecode", lambda source: []),
    ],
    ids=["fsync of a file", "fsync of a folder", "bytecode purge"],
)
def test_the_sweep_notices_a_rule_that_is_taken_out(make_rig, monkeypatch, owner, name, weakened):
    with make_rig() as rig:
        sweeps = Sweeps(rig)
        monkeypatch.setattr(owner, name, weakened)
        with pytest.raises(AssertionError, match="after a power cut"):
            sweeps.power_cuts(failing=False)


def test_the_sweep_notices_a_missing_guard(make_rig, monkeypatch):
    monkeypatch.setattr(Machine, "let_the_guard_act", Machine.end_lease)
    with make_rig() as rig, pytest.raises(AssertionError, match="after host_lost"):
        Sweeps(rig).with_the_controller_watching(host_lost, failing=False)
