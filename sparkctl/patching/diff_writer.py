"""Writes unified diffs. difflib makes the hunks, and this chooses how much context they need."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from sparkctl.patching.changes import Substitution, diff_changes
from sparkctl.patching.diff_reader import parse_diff, split_lines
from sparkctl.patching.fitting import fit

_WORD = re.compile(r"\w\w")
_MAX_EXHAUSTIVE_CONTEXT = 12


def unified_diff(
    before: Mapping[str, bytes | None], after: Mapping[str, bytes | None], *, context: int = 3
) -> str:
    """A diff that git, patch and a patch set's `diff` all read.

    A file gets more context where a hunk would not be unique with less. Bytes that are not UTF-8
    come as lone surrogates: encode with errors="surrogateescape".
    """
    return "".join(
        _file_diff(path, before.get(path), after.get(path), context)
        for path in sorted({*before, *after})
        if before.get(path) != after.get(path)
    )


def _file_diff(path: str, old: bytes | None, new: bytes | None, context: int) -> str:
    a, b = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    header = f"diff --git {a} {b}\n"
    if old is None:
        header, a = header + "new file mode 100644\n", "/dev/null"
    if new is None:
        header, b = header + "deleted file mode 100644\n", "/dev/null"
    old, new = old or b"", new or b""
    if b"\0" in old or b"\0" in new:
        return f"{header}Binary files {a} and {b} differ\n"
    if old == new:
        return header
    old_lines, new_lines = (
        split_lines(side.decode(errors="surrogateescape")) for side in (old, new)
    )
    while True:
        hunks = _hunks(old_lines, new_lines, context)
        if context >= len(old_lines) or _reapplies(hunks, old, new):
            return header + _names(a, b) + hunks
        context += 1 + context // 4


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '\\"') + '"' if '"' in name else name


def _names(old: str, new: str) -> str:
    """As in git, a tab ends a name that has a space."""
    tab = "\t" if " " in old + new else ""
    return f"--- {old}{tab}\n+++ {new}{tab}\n"


def _hunks(old: Sequence[str], new: Sequence[str], context: int) -> str:
    _, _, *rows = difflib.unified_diff(old, new, n=context)
    return "".join(
        row if row.endswith("\n") else f"{row}\n\\ No newline at end of file\n" for row in rows
    )


def _reapplies(hunks: str, old: bytes, new: bytes) -> bool:
    (file,) = parse_diff((_names("f", "f") + hunks).encode(errors="surrogateescape"))
    attempt = fit(diff_changes(file), {"f": old})
    return not attempt.mismatches and attempt.files["f"] == new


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
    matcher = difflib.SequenceMatcher(None, old[head : len(old) - tail], middle)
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
    """Each hunk has the least context that is unique, so that it fits the most builds.

    Hunks apply in order, so each must be unique in the result of those before it. `old_text` must
    not be empty: there would be nothing to find.
    """
    old = split_lines(old_text)
    pending = _join_neighbours(old, regions(old, split_lines(new_text)))
    diff = [_names(f"a/{path}", f"b/{path}")]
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
    for total in range(_MAX_EXHAUSTIVE_CONTEXT):
        for after in sorted(range(total + 1), key=lambda after: abs(2 * after - total)):
            if total - after <= most_before and after <= most_after:
                yield total - after, after
    size = _MAX_EXHAUSTIVE_CONTEXT // 2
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
    spans = f"-{old_start + bool(old)},{len(old)} +{new_start + bool(new)},{len(new)}"
    rows = _hunks(old, new, len(old)).partition("\n")[2]
    return f"@@ {spans} @@\n{rows}"
