"""Restarts that have gone wrong on real Sparks, through the real command."""

import pytest

from tests.guest.deployment import PATIENT_CHECKS, crashing_once
from tests.guest.venv_deployments import SudoUnit
from tests.support import standin

pytestmark = [pytest.mark.guest, pytest.mark.timeout(1800)]

MODEL_MIB = 300

# As on unified memory: the weights stay in the page cache, and the driver is slow to let go.
AFTER_STOP = f"""\
cat weights >/dev/null
fallocate -l {MODEL_MIB}M /dev/shm/$1
systemd-run --quiet sh -c "sleep 12; rm /dev/shm/$1"
"""
# As vLLM's own check, it counts the page cache as used.
BEFORE_START = """\
free=$(awk '/^MemFree/ { print int($2 / 1024) }' /proc/meminfo)
[ "$free" -ge "$1" ] && echo enough >>verdicts && exit
echo "only $free MiB free" | tee -a verdicts
exit 1
"""


@pytest.fixture
def host(deploy):
    return deploy(SudoUnit)


def test_a_sudo_that_wants_a_password_is_named_before_anything_stops(host):
    before = host.served()["pid"]
    host.want(standin.HARMLESS)
    as_plain = ["-e", "ansible_user=plain", "-e", "ansible_become=true"]
    shown = host.sparkctl("rollout", *as_plain, expect=1)
    assert "a password is required" in shown
    assert "ansible_become_password" in shown
    assert host.loaded()["pid"] == before


def test_a_restart_loop_is_stopped_at_its_first_restart(host):
    before, starts = host.served()["files"], f"{host.folder}/starts"
    _reconfigure(host, "RestartSec=0")
    host.want(crashing_once(starts), checks=PATIENT_CHECKS)
    shown = host.sparkctl("rollout", expect=1)
    assert "the first start's cause" in shown
    assert host.loaded()["files"] == before


def test_a_start_and_its_rollback_both_wait_for_memory_and_drop_the_page_cache(host):
    guest, folder, log = host.guest, host.folder, f"{host.folder}/serve.log"
    before = host.served()["files"]
    # Dropping the cache spares the pages that are mapped, so each figure has its own margin.
    guest.run("sync; echo 3 >/proc/sys/vm/drop_caches")
    free, available = (_mib(guest, name) - MODEL_MIB // 2 for name in ("MemFree", "MemAvailable"))
    host.write_start_file(f"{folder}/after-stop", AFTER_STOP)
    host.write_start_file(f"{folder}/before-start", BEFORE_START)
    guest.write(log, "KeyError: from a start of long ago\n")
    guest.run(f"truncate -s {MODEL_MIB}M {folder}/weights")
    _reconfigure(
        host,
        f"WorkingDirectory={folder}",
        f"ExecStartPre=/bin/sh before-start {free}",
        f"ExecStopPost=+/bin/sh after-stop {host.name}",
        f"StandardOutput=append:{log}",
        "Restart=no",
        "TimeoutStopSec=600",
        stop_timeout=600,
        free_memory_gib=available / 1024,
        drop_caches=True,
        log_file=log,
    )
    host.want(standin.CRASH)
    try:
        shown = host.sparkctl("rollout", expect=1)
    finally:
        _reconfigure(host)
    assert "AttributeError" in shown
    assert guest.run(f"cat {folder}/verdicts").stdout == "enough\nenough\n"
    assert "long ago" not in shown
    assert host.loaded()["files"] == before


def _mib(guest, figure):
    return int(guest.run(f"grep ^{figure}: /proc/meminfo").stdout.split()[1]) // 1024


def _reconfigure(host, *lines, **settings):
    host.write_unit(*lines)
    host.systemctl("daemon-reload")
    host.configure(**host.description(**settings))
