"""Finds and stops what a sandbox started, and nothing else.

Every such process inherits a variable that names the sandbox's folder. Unlike a saved process
id, it can't come to stand for a stranger, and it follows servers through every restart.
"""

import os
import signal
import time
from pathlib import Path

from sparkctl.agent import procfs
from sparkctl.errors import Refused

_VARIABLE = "SPARKCTL_SANDBOX"
# Little grace: whatever they might still save is about to be deleted.
_SECONDS_AFTER = {signal.SIGTERM: 3, signal.SIGKILL: 60}


def mark(folder: Path) -> dict[str, str]:
    # vLLM renames its processes with setproctitle, which otherwise overwrites their environment.
    return {_VARIABLE: str(folder), "SPT_NOENV": "1"}


def marked(folder: Path) -> set[procfs.Process]:
    wanted = os.fsencode(folder).decode(errors="replace")  # as procfs reads it
    others = (process for process in procfs.processes() if process.pid != os.getpid())
    return {process for process in others if process.environment().get(_VARIABLE) == wanted}


def stop_marked(folder: Path) -> int:
    """Returns how many there were. It keeps looking, since a guard may start a server meanwhile."""
    found: set[procfs.Process] = set()
    for ending, seconds in _SECONDS_AFTER.items():
        signalled: set[procfs.Process] = set()
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            # A process that is ending loses its variables before it lets go of its ports.
            alive = {process for process in found if process.is_alive()} | marked(folder)
            found |= alive
            if not alive:
                return len(found)
            for process in alive - signalled:
                process.send(ending)
            signalled |= alive
            time.sleep(0.1)
    raise Refused(f"the sandbox's processes {sorted(each.pid for each in alive)} would not end")
