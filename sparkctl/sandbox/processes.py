"""Finds and stops what a sandbox started, and nothing else.

Every such process inherits a variable that names the sandbox's folder. Unlike a saved process
id, it can't come to stand for a stranger, and it follows servers through every restart.
"""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from sparkctl.errors import Refused

_VARIABLE = "SPARKCTL_SANDBOX"
# Little grace: whatever they might still save is about to be deleted.
_SECONDS_AFTER = {signal.SIGTERM: 3, signal.SIGKILL: 60}


def mark(folder: Path) -> dict[str, str]:
    # vLLM renames its processes with setproctitle, which otherwise overwrites their environment.
    return {_VARIABLE: str(folder), "SPT_NOENV": "1"}


def marked(folder: Path) -> set[int]:
    wanted = os.fsencode(f"{_VARIABLE}={folder}")
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if wanted in (process / "environ").read_bytes().split(b"\0"):
                found.add(int(process.name))
    return found - {os.getpid()}


def argv(pid: int) -> list[str]:
    with suppress(OSError):
        return os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
    return []


def stop_marked(folder: Path) -> int:
    """Returns how many there were. It keeps looking, since a guard may start a server meanwhile."""
    stopped: set[int] = set()
    for ending, seconds in _SECONDS_AFTER.items():
        signalled: set[int] = set()
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if not (alive := marked(folder)):
                return len(stopped)
            for pid in alive - signalled:
                with suppress(ProcessLookupError):
                    os.kill(pid, ending)
            signalled |= alive
            stopped |= alive
            time.sleep(0.1)
    raise Refused(f"the sandbox's processes {sorted(marked(folder))} would not end")
