"""Holds a start back until the old server's memory has returned, on a GPU that shares the host's.

There vLLM goes by MemAvailable. With too little, it refuses to start up to 0.33; from 0.34 it
starts, and makes do with a smaller KV cache.
"""

import contextlib
import os
import time
from dataclasses import dataclass
from pathlib import Path

from .. import procfs
from ..errors import AgentError
from ..settings import RestartSettings
from ..shell import run
from .stopping import wait_until

MEMINFO = Path("/proc/meminfo")
GPU_DRIVER = Path("/proc/driver/nvidia")
DROP_CACHES = "/proc/sys/vm/drop_caches"
GIB = 1024**3
PATIENCE = 10.0
"""Seconds without a rise, after which a little missing memory is taken to be someone else's."""
_NOISE, _MUCH = 0.01, 0.1
"""As shares of all memory."""
_RECORD = "memory-before-start"


@dataclass(frozen=True)
class _Reading:
    """Bytes, just before a start of this boot."""

    available: int
    missing: int


def make_room(settings: RestartSettings, folder: Path) -> None:
    """Every kind calls this just before it starts the server.

    It never refuses, since a rollback must try its start. `shortfall` tells what was missing.
    """
    if settings.free_memory_gib is not None:
        wanted = settings.free_memory_gib * GIB
        wait_until(lambda: _meminfo("MemAvailable") >= wanted, settings.memory_timeout)
        _record(folder, wanted - _meminfo("MemAvailable"))
    elif GPU_DRIVER.exists():
        # Only a GPU driver holds on to memory after its process has gone.
        _record(folder, _wait_for_return(_latest(folder), settings.memory_timeout))
    elif _latest(folder):
        _record(folder, 0)
    if settings.drop_caches:
        _run_as_root(f"sync; echo 3 >{DROP_CACHES}")


def shortfall(folder: Path) -> str | None:
    """A warning, if the latest start had to go ahead without the memory that it waited for."""
    latest = _latest(folder)
    if latest is None or latest.missing <= 0:
        return None
    return (
        f"the server started with {latest.missing / GIB:.1f} GiB less memory than it waited for, "
        "so its KV cache may be smaller than before"
    )


def check_room(settings: RestartSettings) -> None:
    """Refuse, while the old server still runs, settings that `make_room` could not honour."""
    total = _meminfo("MemTotal") / GIB
    if (settings.free_memory_gib or 0) > total:
        raise AgentError(f"free_memory_gib is more than the host's {total:.1f} GiB of memory")
    if settings.drop_caches and not _run_as_root(f"test -w {DROP_CACHES}"):
        raise AgentError(
            "drop_caches needs root: set ansible_become, or allow sudo without a password"
        )


def _wait_for_return(latest: _Reading | None, timeout: float) -> float:
    """Wait for as much as the latest start found. Returns how much is missing, if that is much."""
    total = _meminfo("MemTotal")
    wanted = latest.available - 2 * _NOISE * total if latest else 0.9 * total
    level, rose_at = 0, 0.0

    def missing() -> float:
        gap = latest.available - _meminfo("MemAvailable") if latest else 0
        return gap if gap > _MUCH * total else 0

    def settled() -> bool:
        nonlocal level, rose_at
        available = _meminfo("MemAvailable")
        if not rose_at or available > level + _NOISE * total:
            level, rose_at = available, time.monotonic()
        return available >= wanted or (time.monotonic() - rose_at > PATIENCE and not missing())

    wait_until(settled, timeout)
    return missing()


def _latest(folder: Path) -> _Reading | None:
    try:
        available, missing, boot_id = (folder / _RECORD).read_text().split()
        return _Reading(int(available), int(missing)) if boot_id == procfs.boot_id() else None
    except (OSError, ValueError):
        return None


def _record(folder: Path, missing: float) -> None:
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        text = f"{_meminfo('MemAvailable')} {int(missing)} {procfs.boot_id()}"
        (folder / _RECORD).write_text(text)


def _run_as_root(command: str) -> bool:
    sudo = ["sudo", "-n"] if os.geteuid() else []
    return run([*sudo, "/bin/sh", "-c", command], 120).exit_code == 0


def _meminfo(name: str) -> int:
    rows = (line.split() for line in MEMINFO.read_text().splitlines())
    return next(int(row[1]) * 1024 for row in rows if row[0] == f"{name}:")
