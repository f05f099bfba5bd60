"""Turns timings into figures with intervals. Pure: it sends nothing.

Both servers get the same requests in each round, so rounds are compared in pairs. All arithmetic
is on the logarithms of costs, where "twice as slow" is the same distance on any machine.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from sparkctl.checks.verdict import Record, Row, percent

START_NOISE = 0.02
"""The standard deviation between two starts of one release, until more starts say better."""
DRIFT = 1.25
"""The factor by which one release's speed may differ from one day to the next."""
# The standard deviation that a round is assumed to have, while there are too few to tell.
_ROUND_NOISE = 0.1
# Student's t at 97.5%, by degrees of freedom from 2.
_T = (4.3, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.2, 2.18, 2.16, 2.14, 2.1)
_NOTICEABLE_LOAD = 1.05
_STALL_WEIGHT = 8
"""Others' prefills can cost the mean step this many times what `Timing.load` estimates."""


class Timing(Record):
    """One round's measure of one figure."""

    cost: float
    """Seconds for each token or request. For a drafter, steps for each accepted token."""
    typical: float | None = None
    """The cost of the median step, which other clients' occasional requests hardly move."""
    load: float = 1
    """The most by which other clients and programs can have multiplied a typical step."""
    seconds: float | None = None
    """How long all that was timed took."""


Series = Sequence[Timing]


@dataclass(frozen=True)
class Quantity:
    name: str
    probe: str
    unit: str
    higher_is_better: bool = True

    def shown(self, cost: float) -> float:
        return 1 / cost if self.higher_is_better else 1000 * cost


def _rate(name: str, probe: str) -> Quantity:
    return Quantity(name, f"performance.{probe}", "tokens/s")


QUANTITIES = {
    "first_token": Quantity("time to first token", "performance.first_token", "ms", False),
    "request": Quantity("request time", "performance.decode", "ms", False),
    "decode": _rate("decode rate", "decode"),
    "sampled": _rate("sampled decode rate", "sampled"),
    "together": _rate("throughput", "together"),
    "together_sampled": _rate("sampled throughput", "together"),
    "drafts": Quantity("accepted draft tokens", "performance.drafts", "a step"),
    "long_prefill": _rate("long prefill rate", "long_context"),
    "long_decode": _rate("long decode rate", "long_context"),
    "workload": _rate("workload throughput", "workload"),
}
"""By the key under which evidence keeps each series."""


@dataclass(frozen=True)
class Figure:
    """`change` lies between `low` and `high`. All three are fractions of the reference."""

    name: str
    unit: str
    reference: float
    candidate: float
    change: float
    low: float
    high: float
    higher_is_better: bool

    @property
    def slowdowns(self) -> tuple[float, float, float]:
        """The least, the likeliest and the greatest factor by which the cost rose."""
        if self.higher_is_better:
            return 1 / (1 + self.high), 1 / (1 + self.change), 1 / (1 + self.low)
        return 1 + self.low, 1 + self.change, 1 + self.high

    @property
    def row(self) -> Row:
        note = f"{percent(self.low)} to {percent(self.high)}"
        return Row(
            name=self.name, before=self.reference, after=self.candidate, unit=self.unit, note=note
        )


def figure(
    quantity: Quantity, reference: Sequence[Series], candidate: Sequence[Series], drift: float = 1
) -> Figure:
    """Each side has one series for each start of its server. The interval is one of 95%."""
    rounds = min(map(len, (*reference, *candidate)))
    sides = [[start[:rounds] for start in side] for side in (reference, candidate)]
    if not _is_crowded([timing for side in sides for start in side for timing in start]):
        return _estimate(quantity, sides, drift)
    by_median = _estimate(quantity, sides, drift, by_median=True)
    # The median passes over the stalls that others cause, and over the release's own with them.
    by_mean = _estimate(quantity, sides, drift, weight=_STALL_WEIGHT)
    return by_mean if by_mean.slowdowns[0] > by_median.slowdowns[1] else by_median


def _estimate(
    quantity: Quantity,
    sides: Sequence[Sequence[Series]],
    drift: float,
    *,
    by_median: bool = False,
    weight: float = 1,
) -> Figure:
    old, new = ([_log_costs(start, by_median) for start in side] for side in sides)
    loads = [[[weight * math.log(t.load) for t in start] for start in side] for side in sides]
    rises = _paired(old, new)
    # Load explains only as much as it differed between the two sides, and it may explain nothing.
    unexplained = [rise - extra for rise, extra in zip(rises, _paired(*loads), strict=True)]
    between = _margin_between_starts(old, new)
    ends = [
        _centre(values) + sign * (math.hypot(_margin(values), between) + math.log(drift))
        for values in (rises, unexplained)
        for sign in (-1, 1)
    ]
    direction = -1 if quantity.higher_is_better else 1
    changes = [math.expm1(direction * end) for end in ends]
    change = math.expm1(direction * _centre(rises))
    before = quantity.shown(math.exp(_centre(_by_round(old))))
    return Figure(
        name=quantity.name,
        unit=quantity.unit,
        reference=before,
        candidate=before * (1 + change),
        change=change,
        low=min(changes),
        high=max(changes),
        higher_is_better=quantity.higher_is_better,
    )


def usual(quantity: Quantity, series: Series) -> float:
    """The figure of one server alone."""
    return quantity.shown(math.exp(_centre(_log_costs(series, _is_crowded(series)))))


def uncertainty(series: Series) -> float:
    """The factor that two series with this scatter could differ by, through chance alone."""
    return math.exp(math.sqrt(2) * _margin(_log_costs(series, _is_crowded(series))))


def _is_crowded(timings: Series) -> bool:
    loaded = any(timing.load > _NOTICEABLE_LOAD for timing in timings)
    return loaded and all(timing.typical for timing in timings)


def _log_costs(series: Series, by_median: bool) -> list[float]:
    return [math.log(max((by_median and each.typical) or each.cost, 1e-9)) for each in series]


def _by_round(starts: Sequence[Sequence[float]]) -> list[float]:
    return [fmean(values) for values in zip(*starts, strict=True)]


def _paired(old: Sequence[Sequence[float]], new: Sequence[Sequence[float]]) -> list[float]:
    return [now - then for then, now in zip(_by_round(old), _by_round(new), strict=True)]


def _trimmed(values: Sequence[float]) -> list[float]:
    """Without the highest and the lowest fifth, so that one stalled round decides nothing."""
    cut = len(values) // 5
    return sorted(values)[cut : len(values) - cut]


def _centre(values: Sequence[float]) -> float:
    return fmean(_trimmed(values))


def _margin(values: Sequence[float]) -> float:
    """Half the interval of a trimmed mean, as Tukey and McLaughlin give it."""
    kept = _trimmed(values)
    if len(kept) < 3:
        spread = (kept[-1] - kept[0]) / math.sqrt(2)
        return max(2 * _ROUND_NOISE, _T[0] * spread) / math.sqrt(len(kept))
    clamped = [min(max(value, kept[0]), kept[-1]) for value in values]
    error = stdev(clamped) * math.sqrt(len(values)) / len(kept)
    return _student(len(kept) - 1) * error


def _margin_between_starts(*sides: Sequence[Sequence[float]]) -> float:
    """START_NOISE counts as two observations, beside those that several starts give.

    Theirs are weighed by Student's t, since a few starts may understate a restless machine.
    """
    squares, freedom = 0.0, 2
    for side in sides:
        levels = [_centre(start) for start in side]
        squares += sum((level - fmean(levels)) ** 2 for level in levels)
        freedom += len(levels) - 1
    spread = 2 * (2 * START_NOISE) ** 2 + _student(freedom) ** 2 * squares
    return math.sqrt(spread / freedom * sum(1 / len(side) for side in sides))


def _student(freedom: int) -> float:
    return _T[min(freedom - 2, len(_T) - 1)]
