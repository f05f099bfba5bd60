"""One look at a host, which changes nothing."""

import time
from dataclasses import dataclass

from .lease import LeaseFile
from .messages import Install, ServiceStatus
from .state import State
from .store import Phase
from .transaction import Transaction


@dataclass(frozen=True)
class Survey:
    install: Install
    folder: str
    state: State
    phase: Phase | None
    holder: str | None
    """Describes the attempt whose lease is running."""
    service: ServiceStatus
    hashes: dict[str, str | None]
    """Of the committed release's files, as they are now."""
    recorded: dict[str, str | None]
    """What their wheels installed, for those that are not the release's."""
    served: dict[str, str | None] | None
    """The running server's own copies, where it has any."""
    changed_at: float | None
    clock: float
    served_hint: str = ""


def take_survey(transaction: Transaction) -> Survey:
    store, site, service = transaction.store, transaction.site, transaction.service
    leases = LeaseFile(store.folder)
    lease = leases.live()
    state = store.load()
    install = site.install()
    status = service.status() if service else ServiceStatus(running=False)
    paths = [move.path for move in state.release.files]
    hashes = site.hashes(paths) if paths else {}
    upgraded = state.committed and state.committed.change.identity != install.identity
    odd = [move.path for move in state.release.files if upgraded or hashes[move.path] != move.new]
    # A run that begins or ends during the look must not pass for drift, or for a dead one.
    lease = lease or leases.live()
    return Survey(
        install=install,
        folder=str(store.folder),
        state=state,
        phase=store.phase() if state.pending else None,
        holder=lease.describe() if lease else None,
        service=status,
        hashes=hashes,
        recorded=site.ask({"op": "recorded", "paths": odd}) if odd else {},
        served=site.served_hashes(paths) if status.running and state.committed else None,
        changed_at=site.changed_at(paths),
        clock=time.time(),
        served_hint=site.served_hint,
    )
