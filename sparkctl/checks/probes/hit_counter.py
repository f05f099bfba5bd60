"""Counts the cache hits of our own requests, apart from other clients' hits."""

import math
import time
from collections.abc import Callable, Sequence

from sparkctl.checks.client import Client
from sparkctl.checks.prometheus import Metrics
from sparkctl.checks.verdict import Record

QUERIES = "vllm:prefix_cache_queries_total"
HITS = "vllm:prefix_cache_hits_total"
# More copies of a prompt at once leave other clients a smaller share of the counters.
_COPIES = (1, 1, 4, 1, 1, 8, 1, 1, 16, 1, 1, 32)
_WIDTH = 16
_NARROWING_SECONDS = 30
_LAG_READINGS = 4


class Hits(Record):
    """The least and the most tokens that one request can have hit."""

    low: int
    high: int

    @property
    def exact(self) -> bool:
        return self.low == self.high

    def __str__(self) -> str:
        return f"{self.low:,}" if self.exact else f"{self.low:,} to {self.high:,}"


def bound_hits(
    own: int, copies: int, queries: float, hits: float, unit: int, *, evicted: bool = False
) -> Hits:
    """The hits of each copy of a prompt of `own` tokens, from the growth of shared counters.

    Others can add to the hits, which bounds ours from above. They can't take from the misses,
    which bounds ours from below. If the prompt may be `evicted`, a sound cache misses one copy.
    """
    if queries == own * copies and not evicted:
        return Hits(low=int(hits / copies), high=int(hits / copies))
    most = (own - 1) // unit * unit
    hitting = copies - evicted
    high = min(int(hits / hitting) // unit * unit, most) if hitting else most
    if queries < own * copies:
        # Some were never looked up, so their misses were not counted.
        return Hits(low=0, high=high)
    low = math.ceil(max(own - (queries - hits) / copies, 0) / unit) * unit
    return Hits(low=min(low, high), high=high)


class HitCounter:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.metrics = client.metrics()
        self.unit = self.metrics.cache_number("prefix_match_unit") or self.metrics.block_size
        self.quiet = True

    def cached_tokens(self, prompts: Sequence[Sequence[int]]) -> int | None:
        """Send the prompts. Where the server tells, return the hits of the last one."""
        requests = [*map(self.client.prefill, prompts)]
        return (
            self.client.replay(requests, min(len(requests), _WIDTH))
            .require()
            .answers[-1]
            .cached_tokens
        )

    def count(self, prompts: Sequence[Sequence[int]]) -> Hits:
        own, copies = len(prompts[0]), len(prompts)
        cached = self.cached_tokens(prompts)
        earlier = self.metrics
        queries = self._await_queries(own * copies if cached is None else 0)
        hits = self.metrics.growth(earlier, HITS) or 0
        others = queries > own * copies
        self.quiet &= not others
        evicted = others and self._may_have_evicted(earlier, own, queries - own * copies)
        if cached is None:
            return bound_hits(own, copies, queries, hits, self.unit, evicted=evicted)
        most = (own - 1) // self.unit * self.unit
        return Hits(low=cached, high=max(most, cached) if evicted and copies == 1 else cached)

    def narrow(self, prompt: Callable[[], Sequence[int]], most: int) -> Hits:
        """Count again and again, until other clients' requests no longer blur the count."""
        now = time.monotonic()
        deadline = now + min(_NARROWING_SECONDS, (self.client.deadline - now) / 8)
        low, high = 0, math.inf
        for copies in _COPIES:
            hits = self.count([prompt() for _ in range(copies)])
            high = min(high, hits.high if hits.exact else min(hits.high, most))
            low = int(min(max(low, hits.low), high))
            if low == high or time.monotonic() > deadline:
                break
        return Hits(low=low, high=int(high))

    def _await_queries(self, least: int) -> float:
        """vLLM answers a request first, and then adds it to the counters."""
        earlier = self.metrics
        for reading in range(_LAG_READINGS):
            self.client.server.sleep(reading / 20)
            self.metrics = self.client.metrics()
            queries = self.metrics.growth(earlier, QUERIES) or 0
            if queries >= least:
                break
        return queries

    def _may_have_evicted(self, earlier: Metrics, own: int, foreign: float) -> bool:
        """Whether others asked for enough of the free blocks to have reached our prompt's."""
        readings = (earlier, self.metrics)
        usage = [s.value for each in readings for s in each.series("vllm:kv_cache_usage_perc")]
        capacity = self.metrics.capacity_tokens or self.metrics.capacity_in_blocks or math.inf
        free = capacity * (1 - max(usage, default=0))
        written = self.metrics.growth(earlier, "vllm:generation_tokens_total") or 0
        # Each request rounds up to whole blocks, so tokens understate what it takes.
        return 2 * (foreign + written) + own >= free
