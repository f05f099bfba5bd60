"""Puts the tracer's log lines back together as records."""

import re
from collections.abc import Iterable

from pydantic import ValidationError

from sparkctl.agent.redaction import REDACTED
from sparkctl.checks.verdict import Record, one_line
from sparkctl.errors import SparkctlError
from sparkctl.trace.model import Layout, Lookup, Store


class LookedUp(Record):
    request: str
    engine: str
    hit: int
    lookups: tuple[Lookup, ...]


class RequestStore(Store):
    request: str


class Entry(Record):
    """Has exactly one of its fields."""

    layout: Layout | None = None
    lookup: LookedUp | None = None
    store: RequestStore | None = None
    error: str | None = None


def line_pattern(run: str) -> str:
    return rf"cache-trace {run}-\w+ (\d+\.\d+) (\d+)/(\d+) (.*)\|"


def entries_in(lines: Iterable[str], run: str) -> list[Entry]:
    """Of one host's log, in order. One whose pieces have not all arrived is left out."""
    pattern = re.compile(line_pattern(run))
    pieces: dict[str, dict[int, str]] = {}
    entries = []
    for line in lines:
        if not (found := pattern.search(line)):
            raise _unreadable(line)
        name, number, count, piece = found.groups()
        so_far = pieces.setdefault(name, {})
        is_new = int(number) not in so_far  # a launcher may copy each line to the log twice
        so_far[int(number)] = piece
        if is_new and len(so_far) == int(count):
            entries.append(_parsed("".join(so_far[each] for each in sorted(so_far))))
    return entries


def _parsed(text: str) -> Entry:
    try:
        entry = Entry.model_validate_json(text)
    except ValidationError:
        raise _unreadable(text) from None
    if entry.error is not None:
        raise SparkctlError(
            f"the tracer can't read this build of vLLM: {one_line(entry.error)}",
            "Serving was not affected. Copy cache-trace into the project's patchsets/ to adapt it.",
        )
    return entry


def _unreadable(text: str) -> SparkctlError:
    hint = "A secret of this host is a word of the tracer's log, so hiding it spoils the log."
    message = f"the tracer's log is damaged: {one_line(text)}"
    return SparkctlError(message, hint if REDACTED in text else "")
