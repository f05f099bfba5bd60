import time

import pytest

from sparkctl.agent import lease
from sparkctl.agent.errors import Busy, Superseded
from sparkctl.agent.lease import Claim, LeaseFile

FIRST, SECOND = Claim("first", "me", 600), Claim("second", "you", 600)


@pytest.fixture
def leases(tmp_path):
    leases = LeaseFile(tmp_path)
    leases.take(FIRST)
    return leases


def shift(monkeypatch, owner, clock, seconds):
    real = getattr(owner, clock)
    monkeypatch.setattr(owner, clock, lambda: real() + seconds)


def test_a_clock_that_jumps_ahead_ends_no_lease(leases, monkeypatch):
    shift(monkeypatch, time, "time", 86400)
    assert not leases.end_if_lapsed()
    with pytest.raises(Busy, match="held by me"):
        leases.take(SECOND)


def test_a_clock_that_jumps_back_keeps_no_lease(leases, monkeypatch):
    shift(monkeypatch, time, "time", -86400)
    shift(monkeypatch, lease, "uptime", 601)
    assert leases.end_if_lapsed()
    with pytest.raises(Superseded):
        leases.renew(FIRST)


def test_a_reboot_ends_a_lease(leases, monkeypatch):
    monkeypatch.setattr(lease, "boot_id", lambda: "another boot")
    assert leases.live() is None
