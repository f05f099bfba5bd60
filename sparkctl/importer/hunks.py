"""Writes a change as a unified diff whose hunks have the least context that is unique.

Less context fits more builds. Hunks apply in order, each to the result of the last, so that is
the text in which each must be unique.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from sparkctl.importer.capture import split_lines
from sparkctl.patching.changes import Substitution

_WORD = re.compile(r"\w\w")
_EVERY_SPLIT_UP_TO = 12


@dataclass(frozen=True)
class Region:
    """The old lines `start:end` give way to `lines`."""

    start: int
    end: int
    lines: tuple[str, ...]


def regions(old: Sequence[str], new: Sequence[str]) -> list[Region]:
    """The runs of lines that differ, in order."""
    # difflib is quadratic, and most of a patched file is a common head and tail.
    shortest = min(len(old), len(new))
    head = next((n for n in range(shortest) if old[n] != new[n]), shortest)
    tail = next((n for n in range(shortest - head) if old[~n] != new[~n]), shortest - head)
    middle = new[head : len(new) - tail]
    matcher = SequenceMatcher(None, old[head : len(old) - tail], middle)
    found = [
        Region(head + start, head + end, tuple(middle[new_start:new_end]))
        for kind, start, end, new_start, new_end in matcher.get_opcodes()
        if kind != "equal"
    ]
    limits = [*(following.start - 1 for following in found[1:]), len(old)]
    return [_slid_down(old, *pair) for pair in zip(found, limits, strict=False)]


def _slid_down(old: Sequence[str], change: Region, limit: int) -> Region:
    """As in git: a new function starts at its `def`, and not at a bracket of the one before."""
    while change.start == change.end < limit and change.lines[0] == old[change.start]:
        change = Region(change.start + 1, change.end + 1, (*change.lines[1:], change.lines[0]))
    return change


def minimal_diff(path: str, old_text: str, new_text: str) -> str:
    """`old_text` must not be empty: there would be nothing to find."""
    old = split_lines(old_text)
    pending = _join_neighbours(old, regions(old, split_lines(new_text)))
    diff = [f"--- a/{_name(path)}\n+++ b/{_name(path)}\n"]
    done: list[str] = []
    position = 0
    while pending:
        change = pending.pop(0)
        limit = pending[0].start if pending else len(old)
        context = _least_context(done, old, position, change, limit)
        if context is None and pending:
            pending[0] = _joined(old, change, pending[0])
            continue
        if context is None:
            return diff[0] + _hunk(0, 0, old, split_lines(new_text))
        start, end = change.start - context[0], change.end + context[1]
        lines = [*old[start : change.start], *change.lines, *old[change.end : end]]
        done += old[position:start]
        diff.append(_hunk(start, len(done), old[start:end], lines))
        done += lines
        position = end
    return "".join(diff)


def _least_context(
    done: Sequence[str], old: Sequence[str], position: int, change: Region, limit: int
) -> tuple[int, int] | None:
    """Lines before and after that tell both sides apart from the rest of the file.

    A unique new side lets an install that already has the change be recognised.
    """
    head, tail = "".join([*done, *old[position : change.start]]), "".join(old[change.end :])
    sides = ["".join(old[change.start : change.end]), "".join(change.lines)]
    before, after = ((head + side + tail).encode() for side in sides)
    fallback = None
    for context in _splits(change.start - position, limit - change.end):
        above = "".join(old[change.start - context[0] : change.start])
        below = "".join(old[change.end : change.end + context[1]])
        find, replace = (above + side + below for side in sides)
        hunk = Substitution("", "", find.encode(), replace.encode(), whole_lines=True)
        if hunk.fits({"": before}) and not hunk.is_there({"": before}):
            if _WORD.search(find) and _WORD.search(replace) and hunk.is_there({"": after}):
                return context
            fallback = fallback or context
    return fallback


def _splits(most_before: int, most_after: int) -> Iterator[tuple[int, int]]:
    for total in range(_EVERY_SPLIT_UP_TO):
        for after in sorted(range(total + 1), key=lambda after: abs(2 * after - total)):
            if total - after <= most_before and after <= most_after:
                yield total - after, after
    size = _EVERY_SPLIT_UP_TO // 2
    while size < max(most_before, most_after):
        yield min(size, most_before), min(size, most_after)
        size += 1 + size // 4
    yield most_before, most_after


def _join_neighbours(old: Sequence[str], changes: Sequence[Region]) -> list[Region]:
    """Changes with a line or two between them read better as one."""
    joined: list[Region] = []
    for change in changes:
        if joined and change.start - joined[-1].end <= 2:
            joined[-1] = _joined(old, joined[-1], change)
        else:
            joined.append(change)
    return joined


def _joined(old: Sequence[str], first: Region, second: Region) -> Region:
    between = old[first.end : second.start]
    return Region(first.start, second.end, (*first.lines, *between, *second.lines))


def _hunk(old_start: int, new_start: int, old: Sequence[str], new: Sequence[str]) -> str:
    rows: list[str] = []
    position = 0
    for change in regions(old, new):
        rows += [f" {line}" for line in old[position : change.start]]
        rows += [f"-{line}" for line in old[change.start : change.end]]
        rows += [f"+{line}" for line in change.lines]
        position = change.end
    rows += [f" {line}" for line in old[position:]]
    body = (row if row.endswith("\n") else f"{row}\n\\ No newline at end of file\n" for row in rows)
    return f"@@ -{_span(old_start, old)} +{_span(new_start, new)} @@\n{''.join(body)}"


def _span(start: int, lines: Sequence[str]) -> str:
    return f"{start + bool(lines)},{len(lines)}"


def _name(path: str) -> str:
    return f"{path}\t" if " " in path else path
