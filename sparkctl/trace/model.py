"""A trace, as it is shown and saved. Blocks are numbered from 0 within their own group."""

from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import Field, model_validator

from sparkctl.checks.verdict import Record

# The bound keeps a damaged file from asking for a map of a billion blocks.
Count = Annotated[int, Field(ge=0, le=2**24)]
Size = Annotated[int, Field(ge=1)]
Ranges = tuple[tuple[Count, Count], ...]
"""First and last block of each run."""


def blocks_in(ranges: Iterable[tuple[int, int]]) -> set[int]:
    return {block for first, last in ranges for block in range(first, last + 1)}


class Group(Record):
    id: int
    kind: str
    """vLLM's name for it, such as `full_attention`, `sliding_window` or `mamba`."""
    manager: str
    block_size: Size
    window: Size | None
    drafter: bool
    """Its lookups match one block more and drop it, for a drafter's sake."""
    draft_layers: bool
    """vLLM knows that the drafter's layers are in it."""
    layers: tuple[str, ...]

    @property
    def is_sliding(self) -> bool:
        return self.kind.startswith("sliding_window")

    @property
    def is_mamba(self) -> bool:
        return self.kind == "mamba"


class Layout(Record):
    vllm_version: str
    caching: bool
    coordinator: str
    scheduler_block: Size
    hash_block: Size
    step: Size
    """Every hit is a multiple of this many tokens."""
    pool_blocks: int
    retention_interval: int | None
    """None keeps every block; 0 only those at a prompt's end and where prompts have parted."""
    retention_setting: Literal["flag", "variable"]
    drafter: bool
    hash_lookahead: int
    """Tokens after a block that its hash covers, for a drafter's sake."""
    reprefillable_tokens: int
    groups: tuple[Group, ...]


class Cached(Record):
    """The blocks of a prompt that one group had, by where the lookup could reach."""

    group: Count
    within: Ranges
    beyond: Ranges
    partial: tuple[int, ...] = ()
    """The lengths of the cached prefixes that end inside a block."""


class Lookup(Record):
    """One call of a manager's find_longest_cache_hit, for groups of one kind."""

    manager: str
    max_tokens: Count
    drops_last_block: bool
    hit: Count
    blocks: tuple[Cached, ...] = Field(min_length=1)


class Stored(Record):
    group: Count
    counted: int
    """The blocks that the manager has dealt with, whether it kept them or not."""
    cached: Ranges


class Store(Record):
    """One call of the coordinator's cache_blocks, and what each group had after it."""

    tokens: int
    groups: tuple[Stored, ...]


class Probe(Record):
    name: str
    tokens: Count
    shared: Count
    """How many of its first tokens an earlier probe had too."""
    hit: Count
    engine: str
    lookups: tuple[Lookup, ...]
    cache_blocks: tuple[Store, ...]

    def kept(self, group: int) -> set[int]:
        """The blocks that were in the cache at any time while it ran."""
        stored = (each for call in self.cache_blocks for each in call.groups)
        return blocks_in(run for each in stored if each.group == group for run in each.cached)


Cause = Literal[
    "caching-off",
    "too-short",
    "false-hit",
    "other-engine",
    "no-lookup",
    "range-cut",
    "drafter",
    "inside-block",
    "retention",
    "evicted",
    "not-stored",
    "not-found",
]


class Finding(Record):
    cause: Cause
    probes: tuple[str, ...] = ()
    groups: tuple[int, ...] = ()
    text: str
    advice: str = ""


class Diagnosis(Record):
    outcome: Literal["hits", "misses", "faulty", "unknown"]
    summary: str
    findings: tuple[Finding, ...] = ()


class Trace(Record):
    model: str
    layout: Layout
    probes: tuple[Probe, ...]
    diagnosis: Diagnosis

    @model_validator(mode="after")
    def _groups_are_known(self) -> "Trace":
        for probe in self.probes:
            named = [each.group for lookup in probe.lookups for each in lookup.blocks]
            named += [each.group for call in probe.cache_blocks for each in call.groups]
            if max(named, default=-1) >= len(self.layout.groups):
                raise ValueError(f"the probe {probe.name} names a group that the layout lacks")
        return self
