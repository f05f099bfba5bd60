import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkctl.checks.config import PrefixCacheConfig
from sparkctl.checks.probes.hit_counter import Hits, bound_hits
from sparkctl.checks.probes.prefix_cache import CacheSample, Probe, hit_step, verdict_on
from tests.checks.bench import standing


def hits(count):
    low, high = count if isinstance(count, tuple) else (count, count)
    return Hits(low=low, high=high)


def probe(length, repeat, **others):
    counts = {"cold": 0, "second": repeat, "repeat": repeat, "extension": repeat, **others}
    return Probe(length=length, **{name: hits(count) for name, count in counts.items()})


def sample(*probes, block=128, drafter=False):
    return CacheSample(block=block, drafter=drafter, probes=probes)


SOUND = sample(probe(520, 512))
DEAD = sample(probe(520, 0), probe(1928, 0))
HALF = sample(probe(520, 256), probe(1416, 640))
BLURRED = sample(probe(520, (0, 512)))
PHANTOM = sample(probe(520, 512, cold=128))
OFF = CacheSample(obstacle="prefix caching is switched off")
EAGLE = sample(probe(520, 384), drafter=True)
NGRAM = sample(probe(520, 512), drafter=True)
DOUBLE_STEP = sample(probe(8968, 4480), probe(24648, 17920), block=2240, drafter=True)
HIDDEN_STEP = sample(probe(520, 0), probe(17928, 17920), probe(17912, 15680), block=16)
FLOOR = {"min_hit_ratio": 0.9}

CASES = {
    "as it was": (SOUND, SOUND, {}, "pass"),
    "all hits lost": (SOUND, DEAD, {}, "fail"),
    "half lost": (SOUND, HALF, {}, "fail"),
    "one block lost": (SOUND, sample(probe(520, 384)), {}, "fail"),
    "one block lost, allowed": (SOUND, sample(probe(520, 384)), {"max_loss": 0.3}, "pass"),
    "only extensions lost": (SOUND, sample(probe(520, 512, extension=0)), {}, "fail"),
    "hits from the third request": (SOUND, sample(probe(520, 512, second=0)), {}, "pass"),
    "no baseline, sound": (None, SOUND, {}, "pass"),
    "no baseline, dead": (None, DEAD, {}, "fail"),
    "no baseline, half": (None, HALF, {}, "fail"),
    "no baseline, one block lost": (None, sample(probe(520, 384), probe(1416, 1280)), {}, "fail"),
    "dead before too": (DEAD, DEAD, {}, "fail, warning"),
    "dead before too, with a floor": (DEAD, DEAD, FLOOR, "fail"),
    "mended": (DEAD, SOUND, FLOOR, "pass"),
    "half mended": (DEAD, HALF, {}, "fail, warning"),
    "half mended, with a floor": (DEAD, HALF, FLOOR, "fail"),
    "bad before and worse now": (HALF, DEAD, {}, "fail"),
    "a low floor excuses no loss": (SOUND, HALF, {"min_hit_ratio": 0.1}, "fail"),
    "blurred": (SOUND, BLURRED, {}, "inconclusive"),
    "blurred, no baseline": (None, BLURRED, {}, "inconclusive"),
    "blurred before too": (BLURRED, BLURRED, {}, "inconclusive"),
    "blurred before, dead now": (BLURRED, DEAD, {}, "fail"),
    "blurred, but surely too few": (SOUND, sample(probe(520, (0, 256))), {}, "fail"),
    "a drafter drops a block": (None, EAGLE, {}, "pass"),
    "a drafter is added": (SOUND, EAGLE, {}, "pass"),
    "a drafter that dropped none now does": (NGRAM, EAGLE, {}, "fail"),
    "larger blocks": (SOUND, sample(probe(8968, 8960), block=2240), {}, "pass"),
    "a step of two blocks and a drafter": (None, DOUBLE_STEP, {}, "pass"),
    "the same, blurred": (
        DOUBLE_STEP,
        sample(probe(8968, (0, 4480)), block=2240, drafter=True),
        {},
        "inconclusive",
    ),
    "a step far above the label": (None, HIDDEN_STEP, {}, "pass"),
    "a loss that looks like a larger step": (
        HIDDEN_STEP,
        sample(probe(520, 0), probe(17928, 11200), probe(11192, 0), block=16),
        {},
        "fail",
    ),
    "one block fits, a step may not": (None, sample(probe(2248, 0), block=2240), {}, "skipped"),
    "but it hit before": (
        sample(probe(2248, 2240), block=2240),
        sample(probe(2248, 0), block=2240),
        {},
        "fail",
    ),
    "a cold prompt hits": (SOUND, PHANTOM, {}, "fail"),
    "blocks of one token match by chance": (
        None,
        sample(probe(520, 519, cold=1, extension=521, shifted=1, altered=2), block=1),
        {},
        "pass",
    ),
    "a cold prompt hit before too": (PHANTOM, PHANTOM, {}, "fail, warning"),
    "which hides no loss": (PHANTOM, sample(probe(520, 128, cold=128)), {}, "fail"),
    "switched off": (OFF, OFF, {}, "skipped"),
    "switched off, with a floor": (OFF, OFF, FLOOR, "fail"),
    "switched off by the release": (SOUND, OFF, {}, "fail"),
    "switched on by the release": (OFF, SOUND, {}, "pass"),
}


@pytest.mark.parametrize(("before", "after", "config", "expected"), CASES.values(), ids=CASES)
def test_verdict(before, after, config, expected):
    assert standing(verdict_on(PrefixCacheConfig(**config), after, before)) == expected


@pytest.mark.parametrize(
    ("measured", "step"), [(SOUND, 128), (DEAD, 128), (DOUBLE_STEP, 4480), (HIDDEN_STEP, 2240)]
)
def test_the_step_is_measured(measured, step):
    assert hit_step(measured) == step


def test_a_verdict_has_its_numbers():
    verdict = verdict_on(PrefixCacheConfig(), sample(probe(520, 256)), SOUND)
    assert verdict.numbers.items() >= {"repeat": 256, "expected": 512, "cold": 0}.items()
    assert verdict.rows[0].cells()[1:4] == ("512 tokens", "256 tokens", "-50%")


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    blocks=st.integers(0, 4),
    copies=st.sampled_from([1, 4, 32]),
    their_hits=st.integers(0, 50),
    their_misses=st.integers(0, 5000),
)
def test_no_traffic_moves_the_truth_out_of_the_bounds(blocks, copies, their_hits, their_misses):
    queries = 520 * copies + 128 * their_hits + their_misses
    bounds = bound_hits(520, copies, queries, 128 * (blocks * copies + their_hits), 128)
    assert bounds.low <= 128 * blocks <= bounds.high
    assert their_misses or bounds.low == 128 * blocks
    assert their_hits or bounds.high == 128 * blocks
