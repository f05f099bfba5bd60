"""The arithmetic of a hit: how long it could be, and which blocks a group needs for it."""

from dataclasses import dataclass
from math import ceil

from sparkctl.trace.model import Group, Layout, Lookup, Probe, blocks_in


@dataclass(frozen=True)
class Gap:
    """What one group lacked for the longest hit that its lookup could have had."""

    group: Group
    lookup: Lookup
    needed: range
    missing: set[int]


def possible_hit(layout: Layout, probe: Probe) -> int:
    """The shared tokens in whole steps. The last token is always computed, for its logits."""
    return max(min(probe.shared, probe.tokens - 1), 0) // layout.step * layout.step


def expected_hit(layout: Layout, probe: Probe) -> int:
    """The possible hit, less what vLLM gives up by design: for a drafter, and inside a block."""
    hashed = min(possible_hit(layout, probe), probe.shared - layout.hash_lookahead)
    dropped = layout.step * any(group.drafter for group in layout.groups)
    return _whole_blocks(layout, hashed - dropped)


def reachable_hit(layout: Layout, probe: Probe, lookup: Lookup) -> int:
    """The expected hit, as far as the lookups before this one have left it."""
    group = layout.groups[lookup.blocks[0].group]
    dropped = min(group.block_size, layout.step) * (lookup.drops_last_block and not group.is_mamba)
    return min(expected_hit(layout, probe), _whole_blocks(layout, lookup.max_tokens - dropped))


def gaps_of(layout: Layout, probe: Probe, lookup: Lookup) -> list[Gap]:
    """One for each group of the lookup, and none if it found all that it could."""
    target = reachable_hit(layout, probe, lookup)
    if lookup.hit >= target:
        return []
    gaps = []
    for cached in lookup.blocks:
        group = layout.groups[cached.group]
        needed = _needed(group, target, lookup)
        gaps.append(Gap(group, lookup, needed, set(needed) - blocks_in(cached.within)))
    return gaps


def _whole_blocks(layout: Layout, tokens: int) -> int:
    return max(tokens, 0) // layout.scheduler_block * layout.scheduler_block


def _needed(group: Group, target: int, lookup: Lookup) -> range:
    end = target // group.block_size
    if group.is_mamba:  # one state, and nothing is dropped
        return range(max(end - 1, 0), end)
    start = 0
    if group.is_sliding and group.window:
        start = max(end - ceil((group.window - 1) / group.block_size), 0)
    return range(start, min(end + lookup.drops_last_block, lookup.max_tokens // group.block_size))
