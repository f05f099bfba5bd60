"""The boot gate: run before each start, so that a mixed tree is never served.

It also runs inside a rollout's own restart, so it never waits for the lock, and it starts and
stops nothing.
"""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from . import kept_agent
from .errors import AgentError, Busy
from .lease import LeaseFile
from .procfs import boot_id
from .settings import Launch
from .sites import make_site
from .sites.base import Site
from .sites.directory import DirectorySite
from .store import Store
from .transaction import Transaction


@dataclass(frozen=True)
class Orders:
    folder: str
    python: str
    root: str
    python_version: tuple[int, int]


def install(store: Store, site: DirectorySite, bundle: bytes) -> None:
    orders = Orders(str(store.folder), site.python, str(site.root), site.located["python_version"])
    kept_agent.install(store.folder, "gate", bundle, orders)


def run(orders: Orders) -> None:
    store = Store(Path(orders.folder))
    owner = store.folder.stat()
    if os.geteuid() == 0 and owner.st_uid != 0:  # what root wrote, the agent could not replace
        os.setgid(owner.st_gid)
        os.setuid(owner.st_uid)
    store.check_private()
    store.found = lambda: (Launch(vllm_python=orders.python), orders.root)

    def site_of(launch: Launch, folder: Path) -> Site:
        if launch.vllm_python != orders.python:
            return make_site(launch, folder)
        located = {"root": orders.root, "python_version": orders.python_version}
        return DirectorySite(sys.executable, located)  # at boot, ~ may lead elsewhere

    admit(Transaction(store, site_of, services=lambda launch, folder: None))


def admit(transaction: Transaction) -> None:
    """Return once the files are wholly one release that may serve, or raise."""
    store = transaction.store
    state = store.load()
    if not state.pending:
        if state.stopped:
            raise AgentError("`sparkctl stop` has stopped this server, until `sparkctl start`")
        return
    lease = LeaseFile(store.folder).live()
    attended = lease is not None and lease.claim.attempt == state.pending.attempt
    if store.phase() == "staged" or (attended and store.phase() in ("swapped", "prepared")):
        return
    try:
        with store.lock(patience=0):
            if not (attended and store.phase() == "restored"):
                _undo(transaction)
    except Busy:
        if store.phase() != "restored":
            raise AgentError("sparkctl is changing vLLM's files right now") from None


def _undo(transaction: Transaction) -> None:
    state = transaction.store.load()
    if not (pending := state.pending):
        return
    if transaction.store.phase() == "prepared":
        raise AgentError("this rank waits to learn rank 0's release; run `sparkctl rollout`")
    is_elsewhere = pending.change.release.launch.service != state.release.launch.service
    if is_elsewhere and pending.boot_id == boot_id() and transaction.store.phase() != "restored":
        raise AgentError("a pending release may be running, and only its guard can stop it")
    for problem in transaction.undo():
        print(problem, file=sys.stderr)
    if not pending.change.cluster:
        transaction.resume(start=False)
