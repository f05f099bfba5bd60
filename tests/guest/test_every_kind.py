"""The one suite that every kind of service passes, through the real command.

A restart is dear under emulation, so each kind is set up once and its tests build on each other.
Any of them still passes alone.
"""

import pytest

from tests.guest.venv_deployments import Process, SystemUnit, UserUnit
from tests.support import standin

pytestmark = [pytest.mark.guest, pytest.mark.timeout(1800)]

KINDS = [
    Process,
    SystemUnit,
    UserUnit,
]
GOOD = (standin.marking("alpha"), standin.HARMLESS)
READY = "Application startup complete."


@pytest.fixture(params=KINDS, ids=lambda kind: kind.__name__)
def host(request, deploy):
    return deploy(request.param)


@pytest.fixture
def patched(host):
    return _patch(host)


@pytest.fixture(scope="module")
def rebooted(request, guest, deploy):
    """Patches every kind that this run tests, and reboots once for them all."""
    items = [item for item in request.session.items if "rebooted" in item.fixturenames]
    for item in items:
        _patch(deploy(item.callspec.params["host"]))
    guest.reboot()


def _patch(host):
    host.want(*GOOD)
    if host.marks() != {"alpha"}:
        host.sparkctl("rollout")
    return host


def test_a_rollout_restarts_the_server_on_the_patched_files(host):
    assert host.marks() == {"stock"}
    host.want(*GOOD)
    host.sparkctl("rollout")
    assert host.marks() == {"alpha"}


def test_a_second_rollout_restarts_nothing(patched):
    before = _identity(patched)
    patched.sparkctl("rollout")
    assert _identity(patched) == before


def test_a_crash_is_explained_and_rolled_back(patched):
    before = patched.served()["files"]
    patched.want(*GOOD, standin.CRASH)
    shown = patched.sparkctl("rollout", expect=1)
    assert "AttributeError" in shown
    assert patched.loaded()["files"] == before


def test_logs_are_of_this_start_only(patched):
    shown = patched.sparkctl("logs")
    assert shown.count(READY) == 1
    assert shown.count("harmless engaged") == 1
    assert "AttributeError" not in shown


def test_a_release_outlasts_a_reboot(host, rebooted):
    if not host.starts_at_boot:
        assert host.loaded() is None
        host.sparkctl("verify", expect=1)
        host.sparkctl("rollout")
    assert host.marks() == {"alpha"}


def test_verify_passes_and_restarts_nothing(patched):
    before = _identity(patched)
    patched.sparkctl("verify")
    assert _identity(patched) == before


def test_rollback_returns_to_stock(patched):
    patched.sparkctl("rollback")
    assert set(patched.loaded()["marks"].values()) == {"stock"}


def _identity(host):
    """Pids can repeat in a new container, but the kernel's number for a socket does not."""
    row = host.guest.run(f"grep ':{host.port:04X} 00000000:0000 0A' /proc/net/tcp").stdout
    return row.split()[9]
