"""Makes room for a start on unified memory, where vLLM refuses to load unless enough is free."""

import contextlib
import os
import time
from pathlib import Path

from ..errors import AgentError
from ..settings import RestartSettings
from ..shell import run
from .stopping import wait_until

MEMINFO = Path("/proc/meminfo")
GPU_DRIVER = Path("/proc/driver/nvidia")
DROP_CACHES = "/proc/sys/vm/drop_caches"
GIB = 1024**3
PATIENCE = 10.0
"""Seconds without a rise, after which missing memory is taken to be someone else's."""
_NOISE = 0.01
"""As a share of all memory."""


def make_room(settings: RestartSettings, folder: Path) -> None:
    """Every kind calls this just before it starts the server.

    It never refuses: a rollback must try its start, and vLLM's own check has the last word.
    """
    if settings.free_memory_gib is not None:
        wanted = settings.free_memory_gib * GIB
        wait_until(lambda: _meminfo("MemAvailable") >= wanted, settings.memory_timeout)
    elif GPU_DRIVER.exists():
        # Only a GPU driver holds on to memory after its process has gone.
        _wait_for_return(folder / "memory-before-start", settings.memory_timeout)
    if settings.drop_caches:
        _run_as_root(f"sync; echo 3 >{DROP_CACHES}")


def check_room(settings: RestartSettings) -> None:
    """Refuse, while the old server still runs, settings that `make_room` could not honour."""
    total = _meminfo("MemTotal") / GIB
    if (settings.free_memory_gib or 0) > total:
        raise AgentError(f"free_memory_gib is more than the host's {total:.1f} GiB of memory")
    if settings.drop_caches and not _run_as_root(f"test -w {DROP_CACHES}"):
        raise AgentError(
            "drop_caches needs root: set ansible_become, or allow sudo without a password"
        )


def _wait_for_return(record: Path, timeout: float) -> None:
    """Wait for as much as the last start found, but only while it keeps coming back."""
    total = _meminfo("MemTotal")
    try:
        wanted, patience = int(record.read_text()) - 2 * _NOISE * total, PATIENCE
    except (OSError, ValueError):
        wanted, patience = 0.9 * total, PATIENCE / 5
    level, rose_at = 0, 0.0

    def settled() -> bool:
        nonlocal level, rose_at
        available = _meminfo("MemAvailable")
        if not rose_at or available > level + _NOISE * total:
            level, rose_at = available, time.monotonic()
        return available >= wanted or time.monotonic() - rose_at > patience

    wait_until(settled, timeout)
    with contextlib.suppress(OSError):
        record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        record.write_text(str(_meminfo("MemAvailable")))


def _run_as_root(command: str) -> bool:
    sudo = ["sudo", "-n"] if os.geteuid() else []
    return run([*sudo, "/bin/sh", "-c", command], 120).exit_code == 0


def _meminfo(name: str) -> int:
    rows = (line.split() for line in MEMINFO.read_text().splitlines())
    return next(int(row[1]) * 1024 for row in rows if row[0] == f"{name}:")
