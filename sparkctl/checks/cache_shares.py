"""What a sound prefix cache would hit, and how a sample's hits compare with that."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from sparkctl.checks.probes.prefix_cache import BLOCKS, CacheSample, Probe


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
