"""The part of a failed start's log that is worth reading first."""

import re
from dataclasses import dataclass

from sparkctl.checks.causes import root_cause, split_prefix
from sparkctl.deploy.results import HostReport

# The checks' own requests and vLLM's list of its routes, either of which crowds out all else.
_ROUTINE = re.compile(r' HTTP/[\d.]+" 200 OK\s*$|\bRoute: /\S*, Methods: ')


@dataclass(frozen=True)
class Excerpt:
    lines: list[int]
    """Indexes into the log."""
    cause: int | None


def excerpt_of(host: HostReport, before: int, after: int) -> Excerpt:
    """The lines around the cause of its death, or around a forbidden line; else the last."""
    cause = _cause(host)
    lines = [n for n, line in enumerate(host.log) if n == cause or not _ROUTINE.search(line)]
    middle = len(lines) - 1 if cause is None else lines.index(cause)
    return Excerpt(lines[max(middle - before, 0) : middle + 1 + after], cause)


def died(host: HostReport) -> bool:
    return any(verdict.check == "health" and verdict.blocking for verdict in host.checks)


def _cause(host: HostReport) -> int | None:
    texts = [split_prefix(line)[1].strip() for line in host.log]
    if died(host):
        cause = root_cause(host.log)
        return next((n for n, text in enumerate(texts) if cause and cause in text), None)
    quotes = "".join(each.summary for each in host.checks if each.check == "logs" and each.blocking)
    quoted = [n for n, text in enumerate(texts) if text and text in quotes]
    return max(quoted, key=lambda n: len(texts[n]), default=None)
