"""`prefix_cache`: repeated and extended prompts hit as a sound cache would, and as they did."""

import math
from dataclasses import dataclass

from sparkctl.checks.client import Client
from sparkctl.checks.config import PrefixCacheConfig
from sparkctl.checks.probes import prefix_cache as probes
from sparkctl.checks.probes.prefix_cache import BLOCKS, CacheSample, Probe
from sparkctl.checks.verdict import (
    AS_BEFORE,
    NO_BASELINE,
    Row,
    Verdict,
    failed,
    inconclusive,
    passed,
    skipped,
)

CHECK = "prefix_cache"
_TRACE_HINT = "`sparkctl trace` shows which KV group misses, and why."
_TRAFFIC_HINT = "With --enable-prompt-tokens-details, vLLM counts each request's hits exactly."
_SOUND = 0.9


@dataclass(frozen=True)
class Share:
    """Bounds on the hits, as a share of a sound cache's."""

    low: float
    high: float


def measure(client: Client, before: CacheSample | None, attempt: int) -> CacheSample:
    # A longer prompt stands out more from other clients' traffic.
    stretch = 2**attempt
    sample = probes.measure(client, stretch)
    settled = before and len(before.probes) == 1 and before.block == sample.block
    if not sample.probes or settled or _reaches(sample, _SOUND) is not False:
        return sample
    # Hits may come in larger steps than the block. A second length tells that from a loss.
    if sample.probes[0].length + 2 * (sample.block or 16) >= client.max_length:
        return sample
    longer = probes.measure(client, 2.5 * stretch)
    return sample.model_copy(update={"probes": sample.probes + longer.probes})


def judge(config: PrefixCacheConfig, after: CacheSample, before: CacheSample | None) -> Verdict:
    if not _shares(after):
        return _unmeasured(config, after, before)
    probe = after.probes[0]
    earlier = before.probes[0] if before and before.probes else None
    comparable = earlier.repeat.low if earlier and earlier.length == probe.length else None
    numbers: dict[str, float | None] = {
        "prompt_tokens": probe.length,
        "step": hit_step(after),
        "expected": expected_hits(after, probe),
        "cold": probe.cold.low,
        "second": probe.second.low,
        "repeat": probe.repeat.low,
        "repeat_at_most": probe.repeat.high,
        "extension": probe.extension.low if probe.extension else None,
        "baseline_repeat": comparable,
    }
    row = Row(name="prefix cache hits", before=comparable, after=probe.repeat.low, unit="tokens")
    return _conclude(config, after, before).showing(numbers, row)


def hit_step(sample: CacheSample) -> int:
    """The step in which hits come. vLLM reports only the smallest group's block."""
    block = sample.block or 16
    common = math.gcd(*(probe.repeat.low for probe in sample.probes))
    if not all(probe.repeat.exact for probe in sample.probes):
        return block
    if len(sample.probes) > 1 and common:
        return max(common, block)
    too_short_to_tell = sample.probes[-1].length < BLOCKS * block
    return 2 * block if too_short_to_tell and common % (2 * block) == 0 else block


def expected_hits(sample: CacheSample, probe: Probe) -> int:
    step = hit_step(sample)
    return max((probe.length - 1) // step - sample.drafter, 0) * step


def _shares(sample: CacheSample) -> dict[str, Share]:
    """For repeats and for extensions, the worst share among the probes."""
    shares: dict[str, Share] = {}
    for probe in sample.probes:
        expected = expected_hits(sample, probe) or probe.repeat.low
        for kind, hits in (
            ("repeat", probe.repeat),
            ("extension", probe.extension or probe.repeat),
        ):
            if expected:
                worst = shares.get(kind, Share(math.inf, math.inf))
                low, high = hits.low / expected, hits.high / expected
                shares[kind] = Share(min(worst.low, low), min(worst.high, high))
    return shares


def _reaches(sample: CacheSample, floor: float | dict[str, float]) -> bool | None:
    """Whether the hits reach the floor; None where other traffic leaves it open."""
    shares = _shares(sample)
    floors = floor if isinstance(floor, dict) else dict.fromkeys(shares, floor)
    if any(shares[kind].high < least for kind, least in floors.items()):
        return False
    return all(shares[kind].low >= least for kind, least in floors.items()) or None


def _holds(after: CacheSample, before: CacheSample, kept: float) -> bool | None:
    """Whether the cache hits as much as it is known to have hit before."""
    alike = [expected_hits(before, p) for p in before.probes] == [
        expected_hits(after, p) for p in after.probes
    ]
    cap = math.inf if alike else 1
    return _reaches(after, {kind: min(s.low, cap) * kept for kind, s in _shares(before).items()})


def _phantom(sample: CacheSample) -> bool:
    """Whether tokens that the server had never seen were served from the cache."""
    return any(
        probe.cold.low > 0 or (probe.extension is not None and probe.extension.low > probe.length)
        for probe in sample.probes
    )


def _conclude(config: PrefixCacheConfig, after: CacheSample, before: CacheSample | None) -> Verdict:
    counts = _describe(after)
    if _phantom(after):
        verdict = failed(CHECK, f"tokens that were never sent hit the cache: {counts}")
        return verdict.excused(AS_BEFORE) if before and _phantom(before) else verdict
    kept = 1 - config.max_loss
    floor = kept if config.min_hit_ratio is None else config.min_hit_ratio
    sound = _reaches(after, floor)
    holds = _holds(after, before, kept) if before else True
    if before and holds is False:
        earlier = f"before, {_describe(before)}"
        return failed(CHECK, f"the cache lost hits: {counts}; {earlier}", _TRACE_HINT)
    if sound and holds:
        return passed(CHECK, counts if before else f"{counts} ({NO_BASELINE})")
    was_sound = _reaches(before, floor) if before and _shares(before) else True
    if sound is False:
        verdict = failed(CHECK, f"under {floor:.0%} of the expected hits: {counts}", _TRACE_HINT)
        if before is None:
            return verdict.model_copy(update={"summary": f"{verdict.summary} ({NO_BASELINE})"})
        excusable = config.min_hit_ratio is None and was_sound is False
        return verdict.excused(AS_BEFORE) if excusable else verdict
    verdict = inconclusive(CHECK, f"other requests blur the count: {counts}", _TRAFFIC_HINT)
    if was_sound is None or (was_sound is False and holds and config.min_hit_ratio is None):
        return verdict.excused("the baseline was no better")
    return verdict


def _unmeasured(
    config: PrefixCacheConfig, after: CacheSample, before: CacheSample | None
) -> Verdict:
    reason = after.obstacle or "the model's longest prompt is too short to be sure of a hit"
    if before and any(probe.repeat.low for probe in before.probes):
        return failed(CHECK, f"{reason}; before, {_describe(before)}")
    if config.min_hit_ratio:
        return failed(CHECK, f"{reason}, but the playbook sets min_hit_ratio")
    return skipped(CHECK, reason)


def _describe(sample: CacheSample) -> str:
    probe = sample.probes[-1]
    parts = [f"cold {probe.cold.low:,}", f"repeat {probe.repeat}"]
    if probe.second.high < probe.repeat.low:
        parts[-1] += " from the third request on"
    if probe.extension:
        parts.append(f"extended {probe.extension}")
    expected = expected_hits(sample, probe)
    return f"{', '.join(parts)} of {probe.length:,} tokens (expected {expected:,})"
