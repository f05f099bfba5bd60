"""Ends a service's processes: politely, then by force."""

import signal
import time
from collections.abc import Callable, Collection

from ..errors import AgentError
from ..procfs import Process

KILL_TIMEOUT = 120
"""A killed process that holds a hundred gigabytes of GPU memory takes a while to go."""


def wait_until(done: Callable[[], object], timeout: float) -> bool:
    """Polls finely at first, so that a short wait costs little more than it lasts."""
    began = time.monotonic()
    while not done():
        waited = time.monotonic() - began
        if waited >= timeout:
            return False
        time.sleep(min(max(waited / 20, 0.005), 0.05))
    return True


def terminate(members: Callable[[], Collection[Process]], timeout: float) -> None:
    """Return once every member is gone, those that appear meanwhile included."""
    signalled: set[tuple[Process, int]] = set()
    remaining: set[Process] = set()

    def all_gone(number: int) -> bool:
        alive = {process for process in remaining if process.is_alive()}
        # A search of all processes is dear, so it waits until the known ones have gone.
        if not alive or number == signal.SIGKILL:
            alive.update(members())
        remaining.clear()
        remaining.update(alive)
        for process in sorted(alive, key=lambda each: (each.start_ticks, each.pid)):
            if (process, number) not in signalled:
                signalled.add((process, number))
                process.send(number)
                process.send(signal.SIGCONT)
        return not alive

    if wait_until(lambda: all_gone(signal.SIGTERM), timeout):
        return
    if not wait_until(lambda: all_gone(signal.SIGKILL), KILL_TIMEOUT):
        names = ", ".join(f"{each.name} (pid {each.pid})" for each in remaining)
        raise AgentError(f"{names} outlived SIGKILL: it is another user's, or stuck in a driver")
