"""Each fault at each step of `compare` and `bisect`. benchmarks/faults.py has every pairing."""

import pytest

from tests.faults.experiments import Bisecting, Comparing
from tests.faults.sweeps import Sweeps, disk_full, host_lost

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]
FEWEST_STEPS = 100


@pytest.mark.parametrize(("command", "fault"), [(Comparing, host_lost), (Bisecting, disk_full)])
def test_the_report_is_true_and_the_host_recovers(make_rig, command, fault):
    with make_rig(rig=command) as rig:
        assert Sweeps(rig).with_the_controller_watching(fault, failing=True) > FEWEST_STEPS


@pytest.mark.parametrize("command", [Comparing, Bisecting])
def test_a_power_cut(make_rig, command):
    with make_rig(rig=command) as rig:
        assert Sweeps(rig).power_cuts(failing=True) > FEWEST_STEPS
