"""Undoes the change that nobody confirmed, once its lease has lapsed."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from . import loader, wire
from .errors import AgentError
from .lease import LeaseFile
from .services import make_service
from .settings import Launch
from .sites import make_site
from .store import Store
from .transaction import Transaction

RETRY_PAUSES = (1, 5, 30, 120, 600)


@dataclass(frozen=True)
class Orders:
    launch: Launch
    folder: str
    change: str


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
    leases = LeaseFile(store.folder)
    pauses = iter(RETRY_PAUSES)
    while _is_pending(store, orders.change):
        if lease := leases.live():
            time.sleep(min(lease.seconds_left() + 0.05, 5))
            continue
        try:
            with store.lock():
                if _is_pending(store, orders.change) and leases.end_if_lapsed():
                    launch, service = orders.launch, make_service(orders.launch, store.folder)
                    undo(Transaction(store, make_site(launch), service, launch.cache_root))
                    return
        except (AgentError, OSError) as error:
            _note(f"the undo failed: {error}")
            if (pause := next(pauses, None)) is None:
                return
            time.sleep(pause)


def undo(transaction: Transaction) -> None:
    pending = transaction.store.load().pending
    # A prepared rank can't know whether rank 0 committed; the next controller tells it.
    if not pending or transaction.store.phase() == "prepared":
        return
    if transaction.abort():
        _note(f"the lease lapsed; undoing release {pending.change.release.id}")
        transaction.stop()
        for problem in transaction.restore():
            _note(problem)
        if pending.change.cluster:
            return  # ranks must start in order, which takes a controller
        if pending.change.was_running:
            transaction.start()
    transaction.close()


def _is_pending(store: Store, change: str) -> bool:
    pending = store.load().pending
    return pending is not None and pending.change.id == change


def _note(text: str) -> None:
    with suppress(OSError):  # a full disk must not stop the undo
        os.write(2, f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}\n".encode(errors="replace"))
