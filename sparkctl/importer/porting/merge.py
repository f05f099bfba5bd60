"""A three-way merge of lines. As in git, changes that overlap or touch are a conflict."""

from collections.abc import Sequence
from dataclasses import dataclass

from sparkctl.importer.hunks import Region, regions


@dataclass(frozen=True)
class Clash:
    """The base's lines `start:end`, which the patch and upstream changed in different ways."""

    start: int
    end: int
    changes: tuple[Region, ...]
    """The patch's own changes within them."""
    upstream: tuple[str, ...]


def merge(
    base: Sequence[str], ours: Sequence[Region], upstream: Sequence[str]
) -> list[str | Clash]:
    """`upstream` with our changes to `base` carried over."""
    sides = [(change, True) for change in ours]
    sides += [(change, False) for change in regions(base, upstream)]
    sides.sort(key=lambda side: (side[0].start, side[0].end))
    merged: list[str | Clash] = []
    position = 0
    while sides:
        group = [sides.pop(0)]
        start, end = group[0][0].start, group[0][0].end
        while sides and sides[0][0].start <= end:
            end = max(end, sides[0][0].end)
            group.append(sides.pop(0))
        mine = tuple(change for change, is_ours in group if is_ours)
        others = [change for change, is_ours in group if not is_ours]
        patched, theirs = rewrite(base, start, end, mine), rewrite(base, start, end, others)
        merged += base[position:start]
        if not mine or not others or patched == theirs:
            merged += patched if mine else theirs
        else:
            merged.append(Clash(start, end, mine, tuple(theirs)))
        position = end
    return [*merged, *base[position:]]


def rewrite(base: Sequence[str], start: int, end: int, changes: Sequence[Region]) -> list[str]:
    """The lines `start:end` with the changes made."""
    lines: list[str] = []
    for change in changes:
        lines += [*base[start : change.start], *change.lines]
        start = change.end
    return [*lines, *base[start:end]]


def marked(base: Sequence[str], clash: Clash, labels: tuple[str, str, str]) -> list[str]:
    """git's diff3 markers around the patched, the old and the new lines."""
    patched = rewrite(base, clash.start, clash.end, clash.changes)
    return [
        f"<<<<<<< {labels[0]}\n",
        *_ended(patched),
        f"||||||| {labels[1]}\n",
        *_ended(base[clash.start : clash.end]),
        "=======\n",
        *_ended(clash.upstream),
        f">>>>>>> {labels[2]}\n",
    ]


def first_marker(text: str) -> int | None:
    """The number of the first line that is a conflict marker."""
    lines = enumerate(text.split("\n"), 1)
    starts = ("<<<<<<< ", "||||||| ", ">>>>>>> ")
    return next((number for number, line in lines if line.startswith(starts)), None)


def _ended(lines: Sequence[str]) -> list[str]:
    return [line if line.endswith("\n") else f"{line}\n" for line in lines]
