"""Counts the prefix cache's hits on fresh prompts, apart from other clients' hits."""

import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sparkctl.checks.client import Client
from sparkctl.checks.probes.texts import passage_tokens
from sparkctl.checks.prometheus import Metrics
from sparkctl.checks.verdict import Record

QUERIES = "vllm:prefix_cache_queries_total"
HITS = "vllm:prefix_cache_hits_total"
# Enough that a hybrid's double step and a drafter's dropped step leave hits to count.
BLOCKS = 4
_SHORTEST = 512
# Tokens past the last whole block: the last token is never a hit.
_TAIL = 8
# More copies of a prompt in one request leave other clients a smaller share of the counters.
_COPIES = (1, 1, 4, 1, 1, 8, 1, 1, 16, 1, 1, 32)
_NARROWING_SECONDS = 30


class Hits(Record):
    """The least and the most tokens that one request can have hit."""

    low: int
    high: int

    @property
    def exact(self) -> bool:
        return self.low == self.high

    def __str__(self) -> str:
        return f"{self.low:,}" if self.exact else f"{self.low:,} to {self.high:,}"


class Probe(Record):
    length: int
    cold: Hits
    second: Hits
    """Some drafters miss on the second identical request, so this is only reported."""
    repeat: Hits
    extension: Hits | None = None
    """Not tried when the repeats hit nothing."""


class CacheSample(Record):
    enabled: bool = True
    block: int | None = None
    drafter: bool = False
    probes: tuple[Probe, ...] = ()
    obstacle: str = ""
    """Why there is no probe."""
    quiet: bool = True
    """No other client was seen, so nothing can have evicted a probe."""


def bound_hits(own: int, copies: int, queries: float, hits: float, unit: int) -> Hits:
    """The hits of each copy of a prompt of `own` tokens, from the growth of shared counters.

    Others can add to the hits, which bounds ours from above. They can't take from the misses,
    which bounds ours from below.
    """
    most = (own - 1) // unit * unit
    if queries < own * copies:
        return Hits(low=0, high=most)
    if queries == own * copies:
        return Hits(low=int(hits / copies), high=int(hits / copies))
    low = math.ceil(max(own - (queries - hits) / copies, 0) / unit) * unit
    high = min(int(hits / copies) // unit * unit, most)
    return Hits(low=min(low, high), high=high)


def usual_length(block: int | None) -> int:
    # An unknown block may be a hybrid model's, of thousands of tokens.
    return max(BLOCKS * (block or 2240), _SHORTEST)


def measure(client: Client, stretch: float = 1) -> CacheSample:
    """Probe with one prompt, `stretch` times as long as usual where the model allows."""
    metrics = client.metrics()
    block = metrics.cache_number("block_size")
    sample = CacheSample(block=block, drafter=metrics.has_drafter)
    if metrics.cache_setting("enable_prefix_caching") == "False":
        return CacheSample(enabled=False, obstacle="prefix caching is switched off")
    step = block or 16
    room = client.max_length - 2 * _TAIL - 1
    length = min(int(usual_length(block) * stretch), room) // step * step + _TAIL
    if length == _TAIL:
        obstacle = f"no prompt of this model can fill a block of {step:,} tokens"
        return sample.model_copy(update={"obstacle": obstacle})
    counter = _Counter(client, metrics, metrics.cache_number("prefix_match_unit") or step)
    if metrics.total(QUERIES) is None and not counter.offers_cached_tokens():
        obstacle = "the server reports neither cache counters nor cached_tokens"
        return sample.model_copy(update={"obstacle": obstacle})
    suffix = min(max(step, 64), client.max_length - length - 1)
    probe = _probe(counter, length, suffix, engines=len(metrics.series(QUERIES)) or 1)
    return sample.model_copy(update={"probes": (probe,), "quiet": counter.quiet})


@dataclass
class _Counter:
    client: Client
    metrics: Metrics
    unit: int
    quiet: bool = True

    def offers_cached_tokens(self) -> bool:
        return self._send([passage_tokens(self.client)[:_TAIL]]) is not None

    def count(self, prompts: Sequence[Sequence[int]]) -> Hits:
        cached = self._send(prompts)
        earlier, self.metrics = self.metrics, self.client.metrics()
        queries = self.metrics.growth(earlier, QUERIES) or 0
        self.quiet &= queries == sum(map(len, prompts))
        if cached is not None:
            return Hits(low=cached, high=cached)
        hits = self.metrics.growth(earlier, HITS) or 0
        return bound_hits(len(prompts[0]), len(prompts), queries, hits, self.unit)

    def narrow(self, prompt: Callable[[], Sequence[int]], most: int) -> Hits:
        """Count again and again, until other clients' requests no longer blur the count."""
        deadline = time.monotonic() + _NARROWING_SECONDS
        low, high = 0, None
        for copies in _COPIES:
            hits = self.count([prompt() for _ in range(copies)])
            ceiling = hits.high if hits.exact else min(hits.high, most)
            high = ceiling if high is None else min(high, ceiling)
            low = min(max(low, hits.low), high)
            if low == high or time.monotonic() > deadline:
                break
        return Hits(low=low, high=high or 0)

    def _send(self, prompts: Sequence[Sequence[int]]) -> int | None:
        usage = self.client.prefill(prompts).usage
        details = usage.prompt_tokens_details if usage else None
        return details.cached_tokens if details else None


def _probe(counter: _Counter, length: int, suffix: int, engines: int) -> Probe:
    vocabulary = sorted(set(passage_tokens(counter.client)))
    chance = random.Random()
    prompt = chance.choices(vocabulary, k=length)
    whole = length // counter.unit * counter.unit

    def extended() -> list[int]:
        return prompt + chance.choices(vocabulary, k=suffix)

    cold = counter.count([prompt])
    second = counter.count([prompt])
    if engines > 1:
        # Each data-parallel engine has its own cache, and a burst reaches them all.
        for _ in range(2):
            counter.count([prompt] * 4 * engines)
    repeat = counter.narrow(lambda: prompt, whole)
    if repeat.high == 0:
        return Probe(length=length, cold=cold, second=second, repeat=repeat)
    again = counter.narrow(lambda: prompt, whole)
    repeat = Hits(low=min(repeat.low, again.low), high=min(repeat.high, again.high))
    extension = counter.narrow(extended, whole)
    if extension.high < repeat.low:
        # A sliding window keeps the point where prompts part only once it has seen them part.
        extension = counter.narrow(extended, whole)
    return Probe(length=length, cold=cold, second=second, repeat=repeat, extension=extension)
