"""`prefix_cache`: repeated and extended prompts hit as a sound cache would, and as they did."""

from sparkctl.checks.cache_shares import expected_hits, hit_step, holds, reaches, shares
from sparkctl.checks.client import Client
from sparkctl.checks.config import PrefixCacheConfig
from sparkctl.checks.probes import prefix_cache as probes
from sparkctl.checks.probes.prefix_cache import CacheSample
from sparkctl.checks.verdict import (
    AS_BEFORE,
    Row,
    Verdict,
    basis,
    failed,
    inconclusive,
    passed,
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


def measure(client: Client, before: CacheSample | None, attempt: int) -> CacheSample:
    # A longer prompt stands out more from other clients' traffic.
    sample = probes.measure(client, stretch=2**attempt)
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
        length = probes.fitting_length(wanted(sample), sample.block, client.max_length)
        if length and all(probe.length != length for probe in sample.probes):
            sample = probes.extend(client, sample, length)
    return sample


def _longer(sample: CacheSample) -> int:
    [probe] = sample.probes
    return max(int(probe.length * _LONGER), 0 if probe.repeat.high else probes.LONGEST_STEPS)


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


def judge(config: PrefixCacheConfig, after: CacheSample, before: CacheSample | None) -> Verdict:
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
        return failed(CHECK, f"the cache lost hits: {counts}; {earlier}", _TRACE_HINT)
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
        no_better = was_sound is None or (excusable and held)
        return verdict.excused("the baseline was no better") if no_better else verdict
    if phantom:
        return failed(CHECK, f"{phantom}: {counts}").excused(AS_BEFORE)
    return passed(CHECK, counts + basis(before))


def unmeasured(
    config: PrefixCacheConfig, reason: str, before: CacheSample | None = None
) -> Verdict:
    if before and any(probe.repeat.low for probe in before.probes):
        return failed(CHECK, f"{reason}; before, {_describe(before)}")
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
