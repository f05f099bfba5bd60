"""`status`, `history` and `logs`: one look at each host, which changes nothing."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic_core import to_jsonable_python

from sparkctl.agent.host import Host
from sparkctl.agent.state import STOCK, Record, Release
from sparkctl.agent.survey import Survey
from sparkctl.checks import Verdict
from sparkctl.deploy.fleet import fleet_of
from sparkctl.deploy.link import Link
from sparkctl.deploy.parallel import each
from sparkctl.deploy.planning import LOST_STATE, Options, Planner
from sparkctl.deploy.recovery import unsettled
from sparkctl.deploy.run import Run
from sparkctl.deploy.unit import stored_evidence
from sparkctl.errors import BadInput, Exit, Refused, SparkctlError
from sparkctl.project.selection import served_units
from sparkctl.release.drift import Drift, staleness
from sparkctl.release.keys import Difference, differences
from sparkctl.release.patches import Patches
from sparkctl.release.transition import stored_secrets
from sparkctl.text import printable

T = TypeVar("T")
_HEALTH_TIMEOUT = 5
_NO_CONTROLLER = "its controller is gone: `sparkctl rollout` or `sparkctl rollback` settles it"
OWES_REJOIN = "it is out of service: after_commit has not run since its restart"


@dataclass(frozen=True)
class Failure:
    error: str
    hint: str


@dataclass(frozen=True)
class Answers(Generic[T]):
    hosts: dict[str, T | Failure]
    met_a_bug: bool = False

    @property
    def found(self) -> dict[str, T]:
        return {host: each for host, each in self.hosts.items() if not isinstance(each, Failure)}

    @property
    def complete(self) -> bool:
        return len(self.found) == len(self.hosts)

    @property
    def exit_code(self) -> Exit:
        if self.met_a_bug:
            return Exit.BUG
        return Exit.OK if self.complete else Exit.REFUSED

    def to_json(self) -> dict[str, Any]:
        return {"hosts": to_jsonable_python(self.hosts)}


def ask_hosts(run: Run, ask: Callable[[Link], T]) -> Answers[T]:
    """One that fails does not hide the answers of the others."""
    exit_codes: set[Exit] = set()

    def visit(link: Link) -> tuple[str, T | Failure]:
        try:
            link.open()
            return link.name, ask(link)
        except SparkctlError as error:
            exit_codes.add(error.exit_code)
            return link.name, Failure(run.redact(error.message), run.redact(error.hint))
        finally:
            link.close()

    with fleet_of(served_units(run.selection, whole=False), run) as fleet:
        hosts = dict(each(fleet.links, visit, run.forks))
    return Answers(hosts, met_a_bug=Exit.BUG in exit_codes)


# status


@dataclass(frozen=True)
class PendingChange:
    release: str
    phase: str
    by: str
    since: float


@dataclass(frozen=True)
class Status:
    release: str
    """The committed one, or `unknown` if the install has patches that are not on record."""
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
    survey, drift = link.survey, Drift.of(link.survey)
    state, service, in_flux = survey.state, survey.service, unsettled(link)
    if survey.site.error and not state.changes() and state.launch.service:
        raise Refused(survey.site.error)
    troubles = [
        in_flux and f"{in_flux}; {_NO_CONTROLLER}",
        survey.site.unaccounted and f"{survey.site.unaccounted}. {LOST_STATE}",
        survey.owes_rejoin and not state.stopped and f"{OWES_REJOIN}; `sparkctl rollout` runs it",
    ]
    notes = [in_flux] if survey.holder else [*filter(None, troubles)]
    if not in_flux:
        notes += [drift.describe(), staleness(survey), survey.site.error]
    if service.foreign:
        notes.append(f"another server holds the port: {service.foreign}")
    if not service.running:
        notes.append("stopped, until `sparkctl start`" if state.stopped else service.detail)
    notes.append(survey.warning or "")
    return Status(
        release="unknown" if survey.site.unaccounted else state.release.id,
        patchsets=state.release.patchsets,
        vllm_version=survey.install.vllm_version,
        running=service.running,
        healthy=_is_healthy(link),
        drift=[] if in_flux else sorted(drift.paths("drifted") + drift.paths("reset")),
        notes=[link.run.redact(str(note)) for note in notes if note],
        pending=_pending(survey),
        holder=survey.holder,
        needs_attention=any(troubles) and not survey.holder,
        state_dir=survey.folder,
    )


def _pending(survey: Survey) -> PendingChange | None:
    if not (pending := survey.state.pending):
        return None
    change = pending.change
    return PendingChange(change.release.id, str(survey.phase), change.by, pending.since)


def _is_healthy(link: Link) -> bool | None:
    launch, service = link.survey.state.release.launch, link.survey.service
    if not launch.listens:
        return None
    if launch.service and (service.foreign or not service.running):
        return False
    return link.call(Host.http, "/health", None, {}, _HEALTH_TIMEOUT, launch.ca_file).status == 200


# history


@dataclass(frozen=True)
class Entry:
    release: str
    action: str
    by: str
    committed_at: float
    vllm_version: str
    patchsets: tuple[str, ...]
    files: tuple[str, ...]
    changes: tuple[str, ...]
    """The keys that differ from the release before it."""
    differences: dict[str, Difference]
    checks: tuple[Verdict, ...]


@dataclass(frozen=True)
class History:
    releases: list[Entry]
    """Newest first."""


def read_history(link: Link) -> History:
    state, planner = link.survey.state, Planner(Options())

    def entry(record: Record, before: Release) -> Entry:
        change, evidence = record.change, stored_evidence(link, record)
        sides = [(it.launch, _patches(planner, link, it)) for it in (before, change.release)]
        differing = differences(*sides)
        return Entry(
            release=change.release.id,
            action=change.action,
            by=change.by,
            committed_at=record.committed_at,
            vllm_version=change.identity.partition(":")[0],
            patchsets=change.release.patchsets,
            files=tuple(move.path for move in change.release.files),
            changes=tuple(differing),
            differences=differing,
            checks=evidence.verdicts if evidence else (),
        )

    earlier = [Release(STOCK.id, launch=state.launch), *(it.change.release for it in state.history)]
    return History([*map(entry, state.history, earlier)][::-1])


def _patches(planner: Planner, link: Link, release: Release) -> Patches:
    try:
        return planner.patches_of(link, release)
    except Refused:
        return Patches()


# logs


@dataclass(frozen=True)
class Log:
    lines: list[str]


def check_pattern(pattern: str) -> None:
    try:
        re.compile(pattern)
    except re.error as error:
        raise BadInput(f"{pattern!r} is not a regular expression: {error}") from None


def read_log(link: Link, lines: int, pattern: str | None) -> Log:
    """The latest start's last lines, or with a pattern the first that match."""
    link.run.secrets.update(stored_secrets(link))
    if pattern is None:
        found = link.call(Host.log_tail, lines)
    else:
        found = link.call(Host.search_log, [pattern], lines).get(pattern, [])
    return Log([link.run.redact(printable(line)) for line in found])
