"""What a run tells: events while it goes, and a report at its end."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic_core import to_jsonable_python

from sparkctl.checks import Verdict
from sparkctl.errors import Exit
from sparkctl.patching import State
from sparkctl.release.keys import Difference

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
EventKind = Literal["step", "progress", "verdict", "warning", "failure", "outcome"]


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
        return {"exit_code": int(self.exit_code), **to_jsonable_python(self)}
