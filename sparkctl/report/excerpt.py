"""The part of a failed start's log that is worth reading first."""

from dataclasses import dataclass

from sparkctl.checks import root_cause
from sparkctl.rollout.reports import HostReport
from sparkctl.text import printable


@dataclass(frozen=True)
class Excerpt:
    lines: range
    """Indexes into the log."""
    cause: int | None


def excerpt_of(host: HostReport, before: int, after: int) -> Excerpt:
    """The lines around the cause of a server's death; of one that lived, the last."""
    cause = _cause(host)
    middle = len(host.log) - 1 if cause is None else cause
    return Excerpt(range(max(middle - before, 0), min(middle + 1 + after, len(host.log))), cause)


def died(host: HostReport) -> bool:
    return any(verdict.check == "health" and verdict.blocking for verdict in host.checks)


def _cause(host: HostReport) -> int | None:
    cause = root_cause(host.log) if died(host) else ""
    return next((n for n, line in enumerate(host.log) if cause and cause in printable(line)), None)
