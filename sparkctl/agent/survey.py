"""One look at a host, which changes nothing."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from . import balancer, supervisor, way_back
from .errors import AgentError
from .lease import LeaseFile
from .messages import NO_INSTALL, Install, ServiceStatus
from .services import memory
from .settings import Launch
from .sites.base import Site
from .state import State
from .store import Phase, states_in
from .transaction import Transaction


@dataclass(frozen=True)
class SiteSurvey:
    """One install. If the committed release is in it, also what has become of its files."""

    install: Install = NO_INSTALL
    key: str = ""
    inode: str = ""
    """Is the same for two hosts of the inventory only if they share the install."""
    hashes: dict[str, str | None] = field(default_factory=dict)
    recorded: dict[str, str | None] = field(default_factory=dict)
    """What their wheels installed, for those that are not the release's."""
    changed_at: float | None = None
    shared_with: tuple[str, ...] = ()
    """Other servers that are served from it."""
    unaccounted: str = ""
    """Says so if it has patches that this state knows nothing of."""
    served_hint: str = ""
    """What to look into when the server has other files than these."""
    error: str = ""
    """Why it can't be looked at."""


@dataclass(frozen=True)
class Survey:
    folder: str
    state: State
    phase: Phase | None
    holder: str | None
    """Describes the attempt whose lease is running."""
    service: ServiceStatus
    site: SiteSurvey
    """The committed release's."""
    served: dict[str, str | None] | None
    """The running server's own copies of the release's files, where it has any."""
    outdated: tuple[str, ...]
    """What has changed under the running server."""
    owes_rejoin: bool
    """It ran `before_stop`, and `after_commit` has not succeeded since."""
    awaited_turn: str
    """`rollout` or `rollback`, if such a run ended before it had changed this host."""
    clock: float
    warning: str | None = None
    """About the latest start, or the supervisor's restarts."""

    @property
    def install(self) -> Install:
        return self.site.install


def take_survey(transaction: Transaction) -> Survey:
    store = transaction.store
    leases = LeaseFile(store.folder)
    lease = leases.live()
    state, status = store.load(), transaction.status()
    release, served, outdated = state.release, None, []
    seen = survey_site(transaction, release.launch)
    if not seen.error:
        site, service = transaction.site(release.launch), transaction.service(release.launch)
        if status.running and state.committed:
            served = site.served_hashes([move.path for move in release.files])
        if status.running and service and not state.pending:
            outdated = way_back.outdated(site, service, status, release, state.committed)
    elif status.running:
        outdated = [f"the running server's install is gone: {seen.error}"]
    if status.running:
        warning = memory.shortfall(store.folder)
    else:
        warning = supervisor.describe(store.folder, state)
    # A run that begins or ends during the look must not pass for drift, or for a dead one.
    lease = lease or leases.live()
    return Survey(
        folder=str(store.folder),
        state=state,
        phase=store.phase() if state.pending else None,
        holder=lease.describe() if lease else None,
        service=status,
        site=seen,
        served=served,
        outdated=tuple(outdated),
        owes_rejoin=balancer.is_owed(store.folder),
        awaited_turn=store.awaited_turn(),
        clock=time.time(),
        warning=warning,
    )


def survey_site(transaction: Transaction, launch: Launch) -> SiteSurvey:
    state = transaction.store.load()
    try:
        site = transaction.site(launch)
        install = site.install()
    except AgentError as error:
        return SiteSurvey(error=str(error))
    record = (
        state.committed if state.committed and state.committed.change.site == site.key else None
    )
    files = state.release.files if record else ()
    paths = [move.path for move in files]
    hashes = site.hashes(paths) if paths else {}
    upgraded = record and record.change.identity != install.identity
    odd = [move.path for move in files if upgraded or hashes[move.path] != move.new]
    return SiteSurvey(
        install=install,
        key=site.key,
        inode=site.inode,
        hashes=hashes,
        recorded=site.ask({"op": "recorded", "paths": odd}) if odd else {},
        changed_at=site.changed_at(paths),
        shared_with=() if launch.runtime else _other_servers(transaction.store.folder, site.key),
        unaccounted=_unaccounted(site, state),
        served_hint=site.served_hint,
        error=site.error,
    )


def _other_servers(folder: Path, key: str) -> tuple[str, ...]:
    others = (state for other, state in states_in(folder.parent).items() if other != folder)
    latest = (state.changes()[-1] for state in others if not state.stopped)
    return tuple(change.host for change in latest if key and change.site == key)


def _unaccounted(site: Site, state: State) -> str:
    if not (marker := site.marker()):
        return ""
    changes = [*state.changes()[-2:]] if state.pending else state.changes()[-1:]
    known = {(m.path, m.new) for it in changes if it.site == site.key for m in it.release.files}
    now = site.hashes(sorted({path for path, _ in marker.files}))
    patched = sorted({path for path, new in set(marker.files) - known if now[path] == new})
    if not patched:
        return ""
    return (
        f"sparkctl patched {', '.join(patched)} as user {marker.user} with its state in "
        f"{marker.state_folder}, and this state has no record of that"
    )
