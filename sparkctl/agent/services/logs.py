"""Turns a log's bytes into plain lines, in bounded memory however long it or its lines are."""

import codecs
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from ..errors import AgentError

MAX_LINE = 16 * 1024
"""A longer line is folded into several, so that nothing in it is lost to a search."""
MAX_TAIL = 4 * 1024 * 1024

_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# A progress bar redraws itself after a bare carriage return.
_RETURN = re.compile(r"\r+\n?")


def search(chunks: Iterable[bytes], patterns: Sequence[str], limit: int) -> dict[str, list[str]]:
    """For each regex, the first `limit` lines that match. It reads no further than it must."""
    regexes = {pattern: _compile(pattern) for pattern in patterns}
    found: dict[str, list[str]] = {pattern: [] for pattern in patterns}
    for lines in _batches(chunks):
        for pattern, matches in found.items():
            matches += islice(filter(regexes[pattern].search, lines), max(limit - len(matches), 0))
        if all(len(matches) >= limit for matches in found.values()):
            break
    return found


def tail(chunks: Iterable[bytes], count: int) -> list[str]:
    """The last `count` lines, or as many of them as fit in `MAX_TAIL` characters."""
    kept: deque[str] = deque()
    size = 0
    for lines in _batches(chunks) if count > 0 else ():
        for line in lines[-count:]:
            kept.append(line)
            size += len(line) + 1
        while len(kept) > count or size > MAX_TAIL:
            size -= len(kept.popleft()) + 1
    return list(kept)


def _compile(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise AgentError(f"{pattern!r} is not a regular expression here: {error}") from error


def _batches(chunks: Iterable[bytes]) -> Iterator[list[str]]:
    unfinished = ""
    for text in codecs.iterdecode(chunks, "utf-8", errors="replace"):
        text = unfinished + text
        # The last character waits if it is a return, since a newline may follow it.
        end = max(text.rfind("\n"), text.rfind("\r", 0, len(text.rstrip("\r")))) + 1
        end += max(len(text) - end - 1, 0) // MAX_LINE * MAX_LINE
        unfinished = text[end:]
        yield _lines(text[:end])
    yield _lines(unfinished)


def _lines(text: str) -> list[str]:
    if "\x1b" in text:
        text = _ESCAPE.sub("", text)
    if "\r" in text:
        text = _RETURN.sub("\n", text)
    # Truncating a log under a writer that doesn't append leaves a hole of zeros.
    text = text.replace("\0", "")
    lines = text.removesuffix("\n").split("\n") if text else []
    if max(map(len, lines), default=0) <= MAX_LINE:
        return lines
    return [line[at : at + MAX_LINE] for line in lines for at in range(0, len(line) or 1, MAX_LINE)]
