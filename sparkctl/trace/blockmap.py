"""A probe's lookups as rows of one character for each stretch of its prompt."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

from sparkctl.trace.gaps import gaps_of
from sparkctl.trace.model import Cached, Group, Lookup, Probe, Trace, blocks_in

MISSING, HIT, UNUSED, BEYOND, ABSENT = "x#+>."
LEGEND = {
    HIT: "cached, in the hit",
    UNUSED: "cached, past the hit",
    BEYOND: "cached, beyond the lookup range",
    MISSING: "needed, not cached",
    ABSENT: "not cached",
}
# A cell that covers several blocks shows the first of these that any of them has.
_PRECEDENCE = (MISSING, HIT, UNUSED, BEYOND, ABSENT)
_MAX_CELLS = 48


@dataclass(frozen=True)
class Row:
    groups: tuple[int, ...]
    """Those of one lookup that had the same blocks."""
    lookup: Lookup
    cached: Cached
    cells: str


def cell_tokens(trace: Trace) -> int:
    """One scale for all groups and probes, so that a column is the same tokens throughout."""
    block = min((group.block_size for group in trace.layout.groups), default=1)
    longest = max((probe.tokens for probe in trace.probes), default=0)
    return max(ceil(longest / block / _MAX_CELLS), 1) * block


def rows_of(trace: Trace, probe: Probe) -> Iterator[Row]:
    for lookup in probe.lookups:
        missing = {gap.group.id: gap.missing for gap in gaps_of(trace.layout, probe, lookup)}
        alike: dict[object, list[Cached]] = {}
        for cached in lookup.blocks:
            alike.setdefault((cached.within, cached.beyond, cached.partial), []).append(cached)
        for same in alike.values():
            group = trace.layout.groups[same[0].group]
            marks = _marks(group, probe, same[0], missing.get(group.id, set()))
            cells = _cells(marks, group.block_size, cell_tokens(trace))
            yield Row(tuple(each.group for each in same), lookup, same[0], cells)


def _marks(group: Group, probe: Probe, cached: Cached, missing: set[int]) -> list[str]:
    """One for each whole block of the prompt."""
    marks = dict.fromkeys(missing, MISSING) | dict.fromkeys(blocks_in(cached.beyond), BEYOND)
    for block in blocks_in(cached.within):
        marks[block] = HIT if block * group.block_size < probe.hit else UNUSED
    return [marks.get(block, ABSENT) for block in range(probe.tokens // group.block_size)]


def _cells(marks: list[str], block_size: int, scale: int) -> str:
    return "".join(
        min(marks[start // block_size : ceil((start + scale) / block_size)], key=_PRECEDENCE.index)
        for start in range(0, len(marks) * block_size, scale)
    )
