"""What a run tells: events while it goes, and a report at its end."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic_core import to_jsonable_python

from sparkctl.checks import Figure, Verdict
from sparkctl.checks.comparison import Standing
from sparkctl.errors import Exit
from sparkctl.patching import State
from sparkctl.release.keys import Difference
from sparkctl.release.suspects import Suspect

Outcome = Literal[
    "untouched",  # the run ended before its turn
    "refused",
    "unchanged",
    "would-change",
    "committed",
    "rolled-back",
    "stopped",
    "started",
    "verified",
    "failed",  # a check of `verify`
    "needs-attention",  # it is neither as it was nor as it should be
    "pending",  # left to its guard by a second Ctrl-C
    "unknown",  # lost while a change was pending
]
EventKind = Literal["step", "progress", "verdict", "warning", "failure", "outcome", "note"]
_OF_ONE_COMMAND = {
    "candidates": ("compare",),
    "references": ("compare",),
    "winner": ("compare",),
    "starts": ("compare", "bisect"),
    "culprits": ("bisect",),
    "finding": ("bisect",),
    "attempts": ("bisect",),
}


@dataclass(frozen=True)
class Event:
    at: float
    """Seconds since the run began."""
    hosts: tuple[str, ...]
    kind: EventKind
    text: str
    tag: str = ""
    """The step's name, or the outcome of the check or of the host."""


@dataclass(frozen=True)
class PatchSetReport:
    version: str
    state: State
    detail: str


@dataclass(frozen=True)
class Problem:
    step: str
    message: str
    hint: str = ""


@dataclass(kw_only=True)
class HostReport:
    outcome: Outcome = "untouched"
    vllm_version: str | None = None
    before: str | None = None
    """The id of the release that it had."""
    target: str | None = None
    release: str | None = None
    """The one that it has now, if that is known."""
    running: bool | None = None
    reason: str = ""
    """Why it restarts."""
    changes: list[str] = field(default_factory=list)
    """The keys of the release that differ, such as `args.max-num-seqs`."""
    differences: dict[str, Difference] = field(default_factory=dict)
    patchsets: dict[str, PatchSetReport] = field(default_factory=dict)
    off_record: list[str] = field(default_factory=list)
    """Files that differ from their wheel's RECORD, and are taken as the base."""
    removes: list[str] = field(default_factory=list)
    """Patch sets that it has and the playbook does not list."""
    files: dict[str, Literal["add", "change", "delete"]] = field(default_factory=dict)
    diff: str = ""
    baseline: list[Verdict] = field(default_factory=list)
    """The verdicts on the server that `checks` compares with."""
    checks: list[Verdict] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    log: list[str] = field(default_factory=list)
    """The end of the failed start's log."""
    suspects: list[Suspect] = field(default_factory=list)
    """The changes that the failure points at, the likeliest first."""


@dataclass(kw_only=True)
class Candidate:
    """What `compare` found out about one release."""

    verdict: Standing
    summary: str
    host: str
    """Whose reference it was measured against."""
    release: str | None = None
    differences: dict[str, Difference] = field(default_factory=dict)
    figures: list[Figure] = field(default_factory=list)
    gains: list[str] = field(default_factory=list)
    """The names of the figures that are shown to be better."""
    losses: list[str] = field(default_factory=list)
    speedup: float | None = None
    """The median of the timed figures, as a factor."""
    checks: list[Verdict] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)
    starts: int = 0
    playbook: str | None = None
    """The file that, with `settings`, describes it."""
    play: str | None = None
    """The `hosts` of its play in that file."""
    settings: dict[str, str] = field(default_factory=dict)
    """Its values of `--vary`."""
    unmeasured: list[str] = field(default_factory=list)
    """The keys in which that file differs from what was measured."""


@dataclass(kw_only=True)
class Reference:
    """What a unit served when `compare` began."""

    release: str
    hardware: str
    parts: dict[str, str]
    """By key, without secrets."""
    measurements: int = 0
    drift: list[Figure] = field(default_factory=list)
    """Its last measurement against its first."""


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One release that `bisect` tried."""

    changes: tuple[str, ...]
    outcome: Literal["fails", "passes", "skipped"]
    """`skipped` if it could not be built, or failed in another way."""
    summary: str
    host: str
    starts: int
    """0 if it was refused before a start, or is known from an unfinished run."""


@dataclass(kw_only=True)
class Report:
    command: str
    id: str
    by: str
    started_at: float
    playbook: str | None = None
    """As it was named; None for the default."""
    record: str | None = None
    """The file that keeps this report."""
    seconds: float = 0
    interrupted: bool = False
    hosts: dict[str, HostReport] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    format: int = 1
    candidates: dict[str, Candidate] = field(default_factory=dict)
    references: dict[str, Reference] = field(default_factory=dict)
    """By rank 0's name."""
    winner: str | None = None
    """The fastest of the candidates that are `better`."""
    starts: int = 0
    """How often a server was started, the last restores included."""
    culprits: list[str] = field(default_factory=list)
    finding: str = ""
    """What `bisect` concludes, in a sentence."""
    attempts: list[Attempt] = field(default_factory=list)

    @property
    def exit_code(self) -> Exit:
        hosts = self.hosts.values()
        if any(host.outcome in ("needs-attention", "unknown") for host in hosts):
            return Exit.NEEDS_PERSON
        if any(problem.step == "bug" for host in hosts for problem in host.problems):
            return Exit.BUG
        if self.interrupted:
            return Exit.INTERRUPTED
        return Exit.REFUSED if any(host.problems for host in hosts) else Exit.OK

    def to_json(self) -> dict[str, Any]:
        others = {name for name, users in _OF_ONE_COMMAND.items() if self.command not in users}
        return {"exit_code": int(self.exit_code), **to_jsonable_python(self, exclude=others)}
