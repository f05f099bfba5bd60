"""The probes' prompts, sized from the cache's own layout."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from sparkctl.checks.probes.prefix_cache import BLOCKS
from sparkctl.trace.model import Layout

DECODED = 4
"""Tokens that each probe generates, so that cache_blocks is seen in decoding too."""
FORKS = ("fork", "fork-again")
MIN_TOKENS = 2
_DEFAULT_TOKENS = 500
_SUFFIX = 100
# Tokens past the last whole block: a prompt's last token is never a hit.
_TAIL = 4


@dataclass(frozen=True)
class Prompt:
    name: str
    tokens: list[int]
    shared: int


def fitting_length(layout: Layout, max_length: int, wanted: int | None) -> int:
    """Past every window and retention interval, or a group's gaps would not show."""
    longest = max(max_length - DECODED - 1, MIN_TOKENS)
    if wanted is not None:
        return min(wanted, longest)
    block = layout.scheduler_block
    window = max((group.window or 0 for group in layout.groups), default=0)
    usual = max(_DEFAULT_TOKENS, 2 * max(window, layout.retention_interval or 0) + BLOCKS * block)
    # Half of the pool, so that the probes don't evict each other.
    blocks_per_token = sum(1 / group.block_size for group in layout.groups) or 1
    fits_the_pool = max(int(layout.pool_blocks / 2 / blocks_per_token), BLOCKS * block)
    blocks = min(usual, fits_the_pool, longest - _TAIL) // block
    return blocks * block + _TAIL if blocks > 0 else min(_DEFAULT_TOKENS, longest)


def make_prompts(vocabulary: Sequence[int], length: int, max_length: int) -> list[Prompt]:
    fork_at = length * 3 // 4
    stem = random.choices(vocabulary, k=fork_at)
    base, fork, other_fork = (
        [*stem, first, *random.choices(vocabulary, k=length - fork_at - 1)]
        for first in random.sample(vocabulary, 3)
    )
    suffix = random.choices(vocabulary, k=min(_SUFFIX, max_length - DECODED - length))
    return [
        Prompt("cold", base, 0),
        Prompt("repeat", base, length),
        Prompt("extension", base + suffix, length),
        Prompt("repeat-again", base, length),
        Prompt(FORKS[0], fork, fork_at),
        Prompt(FORKS[1], other_fork, fork_at),
    ]
