"""`status`: release, drift and health, from one look at a host."""

from dataclasses import dataclass

from sparkctl.agent.host import Host
from sparkctl.agent.survey import Survey
from sparkctl.deploy.link import Link
from sparkctl.deploy.recovery import unsettled
from sparkctl.release.drift import Footprint

_HEALTH_TIMEOUT = 5


@dataclass(frozen=True)
class PendingChange:
    release: str
    phase: str
    by: str
    since: float


@dataclass(frozen=True)
class Status:
    release: str
    """The committed one."""
    patchsets: tuple[str, ...]
    vllm_version: str | None
    running: bool
    healthy: bool | None
    """Whether /health answers. None on a rank that has no HTTP port."""
    drift: list[str]
    """The release's files that no longer hold what it put there."""
    notes: list[str]
    pending: PendingChange | None
    holder: str | None
    needs_attention: bool
    state_dir: str


def read_status(link: Link) -> Status:
    survey, footprint = link.survey, Footprint(link.survey)
    service, in_flux = survey.service, unsettled(link)
    notes = [in_flux] if in_flux else [footprint.flaw(), footprint.staleness()]
    if service.foreign:
        notes.append(f"another server holds the port: {service.foreign}")
    if not service.running:
        notes.append(service.detail)
    return Status(
        release=survey.state.release.id,
        patchsets=survey.state.release.patchsets,
        vllm_version=survey.install.vllm_version,
        running=service.running,
        healthy=_is_healthy(link),
        drift=[] if in_flux else sorted(footprint.paths("drifted") + footprint.paths("reset")),
        notes=[link.run.redact(note) for note in notes if note],
        pending=_pending(survey),
        holder=survey.holder,
        needs_attention=bool(in_flux) and not survey.holder,
        state_dir=survey.folder,
    )


def _pending(survey: Survey) -> PendingChange | None:
    if not (pending := survey.state.pending):
        return None
    change = pending.change
    return PendingChange(change.release.id, str(survey.phase), change.by, pending.since)


def _is_healthy(link: Link) -> bool | None:
    launch, service = link.target.launch, link.survey.service
    if not launch.listens:
        return None
    if launch.service and (service.foreign or not service.running):
        return False
    return link.call(Host.http, "/health", None, {}, timeout=_HEALTH_TIMEOUT).status == 200
