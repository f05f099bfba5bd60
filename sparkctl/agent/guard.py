"""Once a lease has lapsed, undoes the change that nobody confirmed, and rejoins the balancer."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from . import balancer, loader, web, wire
from .errors import AgentError
from .lease import LeaseFile
from .settings import Launch
from .store import Store
from .transaction import Transaction

RETRY_PAUSES = (1, 5, 30, 120, 600)


@dataclass(frozen=True)
class Orders:
    folder: str
    change: str
    found: tuple[Launch, str]
    """For a state that has no launch on record."""


class Guard:
    """A detached process. Its code and its orders, which can hold secrets, touch no disk."""

    def __init__(self, bundle: bytes, orders: Orders, seconds: float) -> None:
        # No lease lapses sooner, and most changes are over by then: until then it is only `sleep`.
        asleep = ["/bin/sh", "-c", 'sleep "$0"; exec "$@"', str(int(seconds))]
        with (
            open(os.memfd_create("orders"), "w+b") as stdin,
            open(Path(orders.folder, "guard.log"), "wb") as log,
        ):
            stdin.write(loader.frame(bundle) + wire.dumps(orders))
            stdin.seek(0)
            self._process = subprocess.Popen(
                [*asleep, *loader.command(sys.executable, "guard")],
                stdin=stdin,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def dismiss(self) -> None:
        if self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


def watch(orders: Orders) -> None:
    store = Store(Path(orders.folder))
    store.found = lambda: orders.found
    _when_unattended(store, lambda: _is_pending(store, orders.change), lambda: undo(store))
    if (hooks := balancer.owed(store.folder)) and _await_server(store, hooks.load_timeout):
        _when_unattended(store, lambda: _owes_rejoin(store), lambda: _rejoin(store))


def undo(store: Store) -> None:
    transaction, pending = Transaction(store), store.load().pending
    # A prepared rank can't know whether rank 0 committed; the next controller tells it.
    if not pending or (phase := store.phase()) == "prepared":
        return
    note(f"the lease lapsed; undoing release {pending.change.release.id}")
    for problem in transaction.undo():
        note(problem)
    if not pending.change.cluster:
        transaction.resume(start=pending.change.was_running)
    elif phase == "staged":  # later, ranks must start in order, which takes a controller
        transaction.resume(start=False)


def _when_unattended(store: Store, is_due: Callable[[], bool], act: Callable[[], None]) -> None:
    leases, pauses = LeaseFile(store.folder), iter(RETRY_PAUSES)
    while is_due():
        if lease := leases.live():
            time.sleep(min(lease.seconds_left() + 0.05, 5))
            continue
        try:
            with store.lock():
                if is_due() and leases.end_if_lapsed():
                    act()
                    return
        except (AgentError, OSError) as error:
            note(f"that failed: {error}")
            if (pause := next(pauses, None)) is None:
                return
            time.sleep(pause)


def _await_server(store: Store, timeout: float) -> bool:
    transaction, deadline = Transaction(store), time.monotonic() + timeout
    while _owes_rejoin(store) and transaction.status().running and time.monotonic() < deadline:
        launch = store.load().release.launch
        health = f"{launch.url}/health"
        if not launch.listens or web.request(health, None, {}, 10, launch.ca_file).status == 200:
            return True
        time.sleep(0.2)
    return False


def _rejoin(store: Store) -> None:
    note("it serves again; running after_commit")
    balancer.rejoin(store.folder, store.load().release.id)


def _is_pending(store: Store, change: str) -> bool:
    """Or one that has taken its place, since the agent may die before it posts that one's guard."""
    pending = store.load().pending
    return pending is not None and change in (pending.change.id, *dict(pending.replaced))


def _owes_rejoin(store: Store) -> bool:
    state = store.load()
    return balancer.is_owed(store.folder) and not (state.pending or state.stopped)


def note(text: str) -> None:
    with suppress(OSError):  # a full disk must not stop the undo
        os.write(2, f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}\n".encode(errors="replace"))
