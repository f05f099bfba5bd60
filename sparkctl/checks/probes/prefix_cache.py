"""Sends fresh prompts cold, repeated, extended and changed, and notes the hits of each."""

import random

from sparkctl.checks.client import Client
from sparkctl.checks.probes.hit_counter import QUERIES, HitCounter, Hits
from sparkctl.checks.probes.texts import passage_tokens, vocabulary_of
from sparkctl.checks.verdict import Record

# Enough that a hybrid's double step and a drafter's dropped step leave hits to count.
BLOCKS = 4
LONGEST_STEPS = BLOCKS * 4480
"""Tokens that fill as many of the largest steps that are known in a model."""
_SHORTEST = 512
# Tokens past the last whole block: the last token is never a hit.
_TAIL = 8


class Probe(Record):
    length: int
    cold: Hits
    second: Hits
    """Some drafters miss on the second identical request, so this is only reported."""
    repeat: Hits
    extension: Hits | None = None
    """Not tried when the repeats hit nothing."""
    shifted: Hits | None = None
    """The prompt without its first block, which shares no prefix with it."""
    altered: Hits | None = None
    """The prompt with one token of its first block changed."""


class CacheSample(Record):
    block: int = 16
    drafter: bool = False
    probes: tuple[Probe, ...] = ()
    obstacle: str = ""
    """Why there is no probe."""
    quiet: bool = True
    """No other client was seen."""

    @property
    def longest(self) -> Probe:
        return max(self.probes, key=lambda probe: probe.length)


def usual_length(block: int) -> int:
    return max(BLOCKS * block, _SHORTEST)


def fitting_length(wanted: int, block: int, max_length: int) -> int:
    """Whole blocks and a few tokens, with room for a suffix. 0 when no block fits."""
    blocks = min(wanted, max_length - 2 * _TAIL - 1) // block
    return blocks * block + _TAIL if blocks > 0 else 0


def measure(client: Client, stretch: int = 1) -> CacheSample:
    """Probe with one prompt, `stretch` times as long as usual where the model allows."""
    counter = HitCounter(client)
    metrics = counter.metrics
    if metrics.caching_is_off:
        return CacheSample(obstacle="prefix caching is switched off")
    block = metrics.block_size
    length = fitting_length(usual_length(block) * stretch, block, client.max_length)
    if not length:
        return CacheSample(obstacle=f"no prompt of this model can fill a block of {block:,} tokens")
    counted = metrics.total(QUERIES) is not None
    if not counted and counter.cached_tokens([passage_tokens(client)[:_TAIL]]) is None:
        return CacheSample(obstacle="the server reports neither cache counters nor cached_tokens")
    return extend(client, CacheSample(block=block, drafter=metrics.has_drafter), length)


def extend(client: Client, sample: CacheSample, length: int) -> CacheSample:
    """The sample with one more probe."""
    counter = HitCounter(client)
    probes = (*sample.probes, _probe(counter, length, sample))
    return sample.model_copy(update={"probes": probes, "quiet": sample.quiet and counter.quiet})


def _probe(counter: HitCounter, length: int, sample: CacheSample) -> Probe:
    vocabulary = vocabulary_of(counter.client)
    chance = random.Random()
    prompt = chance.choices(vocabulary, k=length)
    suffix = min(max(sample.block, 64), counter.client.max_length - length - 1)
    whole = length // counter.unit * counter.unit

    def extended() -> list[int]:
        return prompt + chance.choices(vocabulary, k=suffix)

    cold = counter.count([prompt])
    second = counter.count([prompt])
    if (engines := len(counter.metrics.series(QUERIES))) > 1:
        # Each data-parallel engine has its own cache, and a burst reaches them all.
        for _ in range(2):
            counter.count([prompt] * 4 * engines)
    repeat = counter.narrow(lambda: prompt, whole)
    probe = Probe(length=length, cold=cold, second=second, repeat=repeat)
    if repeat.high == 0:
        return probe
    again = counter.narrow(lambda: prompt, whole)
    repeat = Hits(low=min(repeat.low, again.low), high=min(repeat.high, again.high))
    extension = counter.narrow(extended, whole)
    if extension.high < repeat.low:
        # A sliding window keeps the point where prompts part only once it has seen them part.
        extension = counter.narrow(extended, whole)
    found = {"repeat": repeat, "extension": extension, **_decoys(counter, prompt, sample)}
    return probe.model_copy(update=found)


def _decoys(counter: HitCounter, prompt: list[int], sample: CacheSample) -> dict[str, Hits]:
    """Prompts that only a cache with a faulty hash takes for this one."""
    size = (1 + sample.drafter) * sample.block + _TAIL
    altered, last = prompt[:size], counter.unit - 1
    altered[last] = next(token for token in prompt if token != altered[last])
    return {
        "shifted": counter.count([prompt[sample.block :][:size]]),
        "altered": counter.count([altered]),
    }
