"""The sweeps of test_every_step.py, for the three ways that a release reaches a container."""

import pytest

from sparkctl.agent.sites import container
from tests.faults.docker_machines import WithContainer, WithLayers, WithModFolder
from tests.faults.sweeps import Sweeps, disk_full, host_lost

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]
every_site = pytest.mark.parametrize("kind", [WithLayers, WithModFolder, WithContainer])
FEWEST_STEPS = 25


@every_site
@pytest.mark.parametrize(("fault", "failing"), [(host_lost, False), (disk_full, True)])
def test_the_report_is_true_and_the_host_recovers(make_rig, kind, fault, failing):
    with make_rig(kind=kind) as rig:
        assert Sweeps(rig).with_the_controller_watching(fault, failing=failing) > FEWEST_STEPS


@every_site
def test_a_power_cut(make_rig, kind):
    with make_rig(kind=kind) as rig:
        assert Sweeps(rig).power_cuts(failing=False) > FEWEST_STEPS


def test_the_sweep_notices_a_restart_policy_that_stays_on(make_rig, monkeypatch):
    monkeypatch.setattr(container, "_set_policy", lambda container, policy: container)
    with make_rig(kind=WithContainer) as rig, pytest.raises(AssertionError, match="a power cut"):
        Sweeps(rig).power_cuts(failing=False)
