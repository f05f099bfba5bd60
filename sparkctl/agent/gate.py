"""The boot gate: run before each start, so that a mixed tree is never served.

It also runs inside a rollout's own restart, so it never waits for the lock, and it starts and
stops nothing.
"""

import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from . import durable, loader, wire
from .errors import AgentError, Busy
from .hashing import digest
from .lease import LeaseFile
from .sites.directory import DirectorySite
from .state import Change
from .store import Store
from .transaction import Transaction


@dataclass(frozen=True)
class Orders:
    folder: str
    root: str
    python_version: tuple[int, int]


def install(store: Store, site: DirectorySite, bundle: bytes) -> None:
    """Keep the agent on the disk, named by its hash, and the script that runs it."""
    name = digest(bundle)
    agent = store.folder / f"agent-{name[:16]}"
    orders = Orders(str(store.folder), str(site.root), site.located["python_version"])
    command = shlex.join(loader.command(sys.executable, "gate", name))
    script = f"#!/bin/sh\nexec {command} < {shlex.quote(str(agent))}\n"
    wanted = {
        agent: loader.frame(bundle) + wire.dumps(orders),
        store.folder / "gate": os.fsencode(script),
    }
    for path, data in wanted.items():
        if not path.exists() or path.read_bytes() != data:
            durable.write(path, data, 0o700)
    for older in set(store.folder.glob("agent-*")) - {agent}:
        older.unlink()


def run(orders: Orders) -> None:
    store = Store(Path(orders.folder))
    owner = store.folder.stat()
    if os.geteuid() == 0 and owner.st_uid != 0:  # what root wrote, the agent could not replace
        os.setgid(owner.st_gid)
        os.setuid(owner.st_uid)
    store.check_private()
    located = {"root": orders.root, "python_version": orders.python_version}
    admit(Transaction(store, DirectorySite(sys.executable, located), None))


def admit(transaction: Transaction) -> None:
    """Return once the files are wholly one release that may serve, or raise."""
    store = transaction.store
    pending = store.load().pending
    if not pending or store.phase() == "staged":
        return
    lease = LeaseFile(store.folder).live()
    attended = lease is not None and lease.claim.attempt == pending.attempt
    if attended and store.phase() in ("swapped", "prepared"):
        return
    try:
        with store.lock(patience=0):
            _give_committed_files(transaction)
    except Busy:
        if not _is_restored(transaction, pending.change):
            raise AgentError("sparkctl is changing vLLM's files right now") from None


def _give_committed_files(transaction: Transaction) -> None:
    pending = transaction.store.load().pending
    if pending and transaction.store.phase() == "prepared":
        raise AgentError("this rank waits to learn rank 0's release; run `sparkctl rollout`")
    if pending and transaction.abort():
        for problem in transaction.restore():
            print(problem, file=sys.stderr)
        if not pending.change.cluster:
            transaction.close()


def _is_restored(transaction: Transaction, change: Change) -> bool:
    if transaction.store.phase() != "undoing":
        return False
    if transaction.site.install().identity != change.identity:
        return True
    now = transaction.site.hashes([move.path for move in change.moves])
    return all(now[move.path] != move.new for move in change.moves)
