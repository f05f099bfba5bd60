"""The one suite that every kind of service passes, through the real command.

A restart is dear under emulation, so each kind is set up once and its tests build on each other.
Any of them still passes alone.
"""

import json

import pytest
import yaml

from tests.guest.deployment import Deployment
from tests.guest.docker_deployments import ByExec, Compose, FirstProcess, Launcher
from tests.guest.venv_deployments import SystemUnit, UserUnit
from tests.support import standin

pytestmark = [pytest.mark.guest, pytest.mark.timeout(1800)]


def long(kind):
    return pytest.param(kind, marks=pytest.mark.long)


KINDS = [SystemUnit, long(UserUnit), long(FirstProcess), long(ByExec), long(Compose), Launcher]
# One kind for each place that vLLM's files can be in.
SITES = [SystemUnit, long(ByExec), Launcher]
for_each_site = pytest.mark.parametrize("host", SITES, indirect=True, ids=lambda it: it.__name__)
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
    """One power cut for all kinds, which finds those with a boot gate in mid-rollout."""
    hosts = [_patch(deploy(kind)) for kind in _kinds_that_use(request)]
    guest.run("sync")
    for host in hosts:
        if host.has_boot_gate:
            host.abandon_rollout("omega")
    guest.power_cut()
    guest.power_on()
    for host in hosts:
        host.want(*GOOD)


@pytest.fixture(scope="module")
def found(request, guest, deploy, tmp_path_factory):
    """What one visit by a doctor that knows nothing of the guest suggests, by each server's URL."""
    for kind in _kinds_that_use(request):
        deploy(kind)
    newcomer = Deployment(guest, tmp_path_factory.mktemp("newcomer"), port=None)
    newcomer.configure(**guest.variables("root"))
    hosts = yaml.safe_load(json.loads(newcomer.sparkctl("doctor", "--json"))["inventory"])
    return {host["vllm_url"]: host for host in hosts["all"]["hosts"].values()}


def _kinds_that_use(request):
    ours = (item for item in request.session.items if item.module is request.module)
    return [it.callspec.params["host"] for it in ours if request.fixturename in it.fixturenames]


def _patch(host):
    host.want(*GOOD)
    if host.marks() != {"alpha"}:
        host.sparkctl("rollout")
    return host


def test_doctor_finds_the_server_and_tells_how_it_is_run(host, found):
    suggested = found[host.variables["vllm_url"]]["vllm_service"]
    assert host.as_doctor_finds_it().items() <= suggested.items()


def test_a_rollout_restarts_the_server_on_the_patched_files(host):
    assert host.marks() == {"stock"}
    host.want(*GOOD)
    host.sparkctl("rollout")
    assert host.marks() == {"alpha"}


@for_each_site
def test_a_second_rollout_restarts_nothing(patched):
    before = _identity(patched)
    patched.sparkctl("rollout")
    assert _identity(patched) == before


@for_each_site
def test_a_crash_is_explained_and_rolled_back(patched):
    before = patched.served()["files"]
    patched.want(*GOOD, standin.CRASH)
    shown = patched.sparkctl("rollout", expect=1)
    assert "AttributeError" in shown
    assert patched.loaded()["files"] == before


@for_each_site
def test_logs_are_of_this_start_only(patched):
    shown = patched.sparkctl("logs")
    assert shown.count(READY) == 1
    assert shown.count("harmless engaged") == 1
    assert "AttributeError" not in shown


def test_the_committed_release_outlasts_a_power_cut(host, rebooted):
    if not host.starts_at_boot:
        assert host.loaded() is None
        host.sparkctl("verify", expect=1)
        host.sparkctl("rollout")
    assert host.marks() == {"alpha"}
    if host.has_boot_gate:  # Or `rollback` would only undo the rollout that was cut short.
        host.sparkctl("rollout")


@for_each_site
def test_verify_passes_and_restarts_nothing(patched):
    before = _identity(patched)
    patched.sparkctl("verify")
    assert _identity(patched) == before


@for_each_site
def test_rollback_returns_to_stock(patched):
    patched.sparkctl("rollback")
    assert set(patched.loaded()["marks"]) == {"stock"}


def _identity(host):
    """Pids can repeat in a new container, but the kernel's number for a socket does not."""
    row = host.guest.run(f"grep ':{host.port:04X} 00000000:0000 0A' /proc/net/tcp").stdout
    return row.split()[9]
