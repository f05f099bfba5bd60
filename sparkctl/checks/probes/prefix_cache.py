"""`prefix_cache`: repeated and extended prompts hit as a sound cache would, and as they did."""

import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sparkctl.checks.client import Client
from sparkctl.checks.config import PrefixCacheConfig
from sparkctl.checks.failures import OutOfTime
from sparkctl.checks.probes.hit_counter import QUERIES, HitCounter, Hits
from sparkctl.checks.probes.texts import passage_tokens, vocabulary_of
from sparkctl.checks.session import Scope, Session
from sparkctl.checks.verdict import (
    AS_BEFORE,
    Record,
    Row,
    Verdict,
    basis,
    failed,
    inconclusive,
    passed,
    regressed,
    skipped,
)

CHECK = "prefix_cache"
_TRACE_HINT = "`sparkctl trace` shows which KV group misses, and why."
_TRAFFIC_HINT = "With --enable-prompt-tokens-details, vLLM counts each request's hits exactly."
_SOUND = 0.9
# From 4 blocks to 11: no common divisor makes a lost block look like a larger step.
_LONGER = 2.75
# Where blocks are this small, two random prompts can begin with the same one.
_BY_CHANCE = 4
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
    """Not tried when the repeats hit nothing, or could not be counted."""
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


def measure(session: Session, before: CacheSample | None) -> CacheSample:
    """Tries again where other clients may be why the cache looks bad."""
    sample = _attempt(session.client, before, 0)
    for attempt in range(1, session.config.attempts):
        if sample.quiet or not verdict_on(session.config.prefix_cache, sample, before).blocking:
            break
        session.client.server.sleep(attempt / 4)
        try:
            sample = _attempt(session.client, before, attempt)
        except OutOfTime:
            break
    return sample


def _attempt(client: Client, before: CacheSample | None, attempt: int) -> CacheSample:
    # A longer prompt stands out more from other clients' traffic.
    sample = _first_probe(client, stretch=2**attempt)
    step_is_known = (
        before is not None
        and len(before.probes) == 1
        and before.block == sample.block
        and reaches(before, _SOUND)
    )
    if step_is_known or reaches(sample, _SOUND) is not False:
        return sample
    # Hits may come in larger steps than the block. Other lengths tell that from a loss.
    for wanted in (_longer, _just_short, _one_step):
        length = fitting_length(wanted(sample), sample.block, client.max_length)
        if length and all(probe.length != length for probe in sample.probes):
            sample = _extend(client, sample, length)
    return sample


def _longer(sample: CacheSample) -> int:
    [probe] = sample.probes
    return max(int(probe.length * _LONGER), 0 if probe.repeat.high else LONGEST_STEPS)


def _just_short(sample: CacheSample) -> int:
    """Where only one count is known, a length that gets one step fewer."""
    counts = [probe.repeat for probe in sample.probes if probe.repeat.high]
    if len(counts) != 1 or not counts[0].exact:
        return 0
    return counts[0].low - (0 if sample.drafter else sample.block)


def _one_step(sample: CacheSample) -> int:
    """If the step is as large as it seems, the shortest prompt that must hit."""
    step = hit_step(sample)
    return step * (1 + sample.drafter) if step > sample.block and reaches(sample, _SOUND) else 0


def _first_probe(client: Client, stretch: int) -> CacheSample:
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
    return _extend(client, CacheSample(block=block, drafter=metrics.has_drafter), length)


def _extend(client: Client, sample: CacheSample, length: int) -> CacheSample:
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
    if repeat.high == 0 or (repeat.low == 0 and repeat.high >= whole):  # dead, or all blur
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


# What a sound cache would hit, and how a sample's hits compare with that


@dataclass(frozen=True)
class Share:
    """Bounds on the hits, as a share of a sound cache's."""

    low: float
    high: float


def hit_step(sample: CacheSample) -> int:
    """The step in which hits come. vLLM reports only the smallest group's block."""
    block = sample.block
    if not all(probe.repeat.exact for probe in sample.probes):
        return block
    common = math.gcd(*(probe.repeat.low for probe in sample.probes))
    if common and len(sample.probes) > 1:
        return max(common, block)
    too_short_to_tell = all(probe.length < BLOCKS * block for probe in sample.probes)
    return 2 * block if too_short_to_tell and not common else block


def expected_hits(sample: CacheSample, probe: Probe, step: int) -> int:
    return max((probe.length - 1) // step - sample.drafter, 0) * step


def shares(sample: CacheSample, step: int | None = None) -> dict[str, Share]:
    """For repeats and for extensions, the worst share among the probes that could hit."""
    step = step or hit_step(sample)
    worst: dict[str, Share] = {}
    for probe in sample.probes:
        expected = least = expected_hits(sample, probe, step) or probe.repeat.low
        if not probe.repeat.exact:
            # A blurred count hides a hybrid model's double step.
            least = expected_hits(sample, probe, 2 * step) or expected
        counts = {"repeat": probe.repeat, "extension": probe.extension or probe.repeat}
        for kind, hits in counts.items() if expected else ():
            so_far = worst.get(kind, Share(math.inf, math.inf))
            low, high = hits.low / expected, hits.high / least
            worst[kind] = Share(min(so_far.low, low), min(so_far.high, high))
    return worst


def reaches(sample: CacheSample, floor: float) -> bool | None:
    """Whether the hits reach that share of a sound cache's; None where traffic leaves it open."""
    found = shares(sample)
    return _at_least(found, dict.fromkeys(found, floor))


def holds(after: CacheSample, before: CacheSample, kept: float) -> bool | None:
    """Whether the cache keeps that share of the hits which it is known to have had."""
    same_layout = (after.block, after.drafter) == (before.block, before.drafter)
    # With a step of its own, a cache that lost hits could pass for one with larger blocks.
    step = min(hit_step(after), hit_step(before)) if same_layout else None
    now, then = shares(after, step), shares(before, step)
    # An n-gram drafter drops no step, so its share is above 1, by as much as the length decides.
    alike = [p.length for p in after.probes] == [p.length for p in before.probes]
    cap = math.inf if same_layout and alike else 1
    return _at_least(now, {kind: min(then[kind].low, cap) * kept for kind in then.keys() & now})


def _at_least(found: Mapping[str, Share], floors: Mapping[str, float]) -> bool | None:
    if any(found[kind].high < floor for kind, floor in floors.items()):
        return False
    return all(found[kind].low >= floor for kind, floor in floors.items()) or None


# Verdicts


def judge(scope: Scope, after: CacheSample, before: CacheSample | None) -> Iterator[Verdict]:
    yield verdict_on(scope.config.prefix_cache, after, before)


def verdict_on(
    config: PrefixCacheConfig, after: CacheSample, before: CacheSample | None
) -> Verdict:
    if not shares(after):
        reason = after.obstacle or "the model's longest prompt is too short to be sure of a hit"
        return unmeasured(config, reason, before)
    probe, step = after.longest, hit_step(after)
    earlier = {each.length: each.repeat.low for each in (before.probes if before else ())}
    comparable = earlier.get(probe.length)
    numbers: dict[str, float | None] = {
        "prompt_tokens": probe.length,
        "step": step,
        "expected": expected_hits(after, probe, step),
        "cold": probe.cold.low,
        "second": probe.second.low,
        "repeat": probe.repeat.low,
        "repeat_at_most": probe.repeat.high,
        "extension": probe.extension.low if probe.extension else None,
        "baseline_repeat": comparable,
    }
    row = Row(name="prefix cache hits", before=comparable, after=probe.repeat.low, unit="tokens")
    return _conclude(config, after, before).showing(numbers, row)


def _phantom(sample: CacheSample) -> str:
    """How blocks were served that can't be the right ones, if any were."""
    for probe in sample.probes:
        past_the_prompt = probe.extension.low - probe.length if probe.extension else 0
        altered = probe.altered.low if probe.altered else 0
        if max(probe.cold.low, past_the_prompt, altered) > _BY_CHANCE:
            return "tokens that were never sent hit the cache"
        if probe.shifted and probe.shifted.low > _BY_CHANCE:
            return "blocks hit the cache at another position than their own"
    return ""


def _conclude(config: PrefixCacheConfig, after: CacheSample, before: CacheSample | None) -> Verdict:
    counts = _describe(after)
    phantom = _phantom(after)
    if phantom and not (before and _phantom(before)):
        return failed(CHECK, f"{phantom}: {counts}")
    kept = 1 - config.max_loss
    held = holds(after, before, kept) if before else True
    if before and held is False:
        earlier = f"before, {_describe(before)}"
        return regressed(CHECK, f"the cache lost hits: {counts}; {earlier}", _TRACE_HINT)
    floor = kept if config.min_hit_ratio is None else config.min_hit_ratio
    sound = reaches(after, floor)
    was_sound = reaches(before, floor) if before and shares(before) else True
    excusable = was_sound is False and config.min_hit_ratio is None
    if sound is False:
        summary = f"under {floor:.0%} of the expected hits: {counts}{basis(before)}"
        verdict = failed(CHECK, summary, _TRACE_HINT)
        return verdict.excused(AS_BEFORE) if excusable else verdict
    if not (sound and held):
        verdict = inconclusive(CHECK, f"other requests blur the count: {counts}", _TRAFFIC_HINT)
        return verdict.excused("the baseline was no better") if excusable and held else verdict
    if phantom:
        return failed(CHECK, f"{phantom}: {counts}").excused(AS_BEFORE)
    return passed(CHECK, counts + basis(before))


def unmeasured(
    config: PrefixCacheConfig, reason: str, before: CacheSample | None = None
) -> Verdict:
    if before and any(probe.repeat.low for probe in before.probes):
        return failed(CHECK, f"{reason}, and the old server had hits: {_describe(before)}")
    if config.min_hit_ratio:
        return failed(CHECK, f"{reason}, but the playbook sets min_hit_ratio")
    return skipped(CHECK, reason)


def _describe(sample: CacheSample) -> str:
    probe = sample.longest
    parts = [f"cold {probe.cold.low:,}", f"repeat {probe.repeat}"]
    if probe.second.high < probe.repeat.low:
        parts[-1] += " from the third request on"
    if probe.extension:
        parts.append(f"extended {probe.extension}")
    expected = expected_hits(sample, probe, hit_step(sample))
    return f"{', '.join(parts)} of {probe.length:,} tokens (expected {expected:,})"
