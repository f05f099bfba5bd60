"""Whether a candidate is better than the reference, from several starts of each. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import Literal

from sparkctl.checks.evidence import Evidence
from sparkctl.checks.intervals import QUANTITIES, Figure, Quantity, Timing, figure
from sparkctl.checks.probes import memory
from sparkctl.checks.probes.speed import least_noticeable
from sparkctl.checks.proof import figures
from sparkctl.checks.verdict import Record, Verdict, percent

Standing = Literal["better", "worse", "same", "mixed", "inconclusive", "broken"]
SAME = 0.05
"""A smaller change is no change."""
_UNMISSABLE = 0.15
"""Timings that could hide a change of this size can't show that two servers are the same."""
_AMONG_MANY = 1.4
"""Widens an interval of 95% so that, of ten figures, none is likely to stand out by chance."""
_LOAD_TIME = Quantity("load time", "health", "s", higher_is_better=False)
_HITS = "prefix cache hits"
_DRAFTS = QUANTITIES["drafts"].name


class Start(Record):
    """What one start of a release showed."""

    evidence: Evidence = Evidence()
    load_seconds: float | None = None
    """None for a server that was found running."""
    probes: tuple[Verdict, ...] = ()
    """By comparison with the reference."""


@dataclass(frozen=True)
class Comparison:
    verdict: Standing
    summary: str
    figures: Sequence[Figure] = ()
    gains: Sequence[str] = ()
    """The names of the figures that are shown to be better."""
    losses: Sequence[str] = ()
    speedup: float | None = None
    """The median of the timed figures, as a factor."""


def compare(reference: Sequence[Start], candidate: Sequence[Start]) -> Comparison:
    objections = [probe for start in candidate for probe in start.probes if probe.blocking]
    if crash := next((each for each in objections if each.check == "health"), None):
        return Comparison("broken", crash.summary)
    old, new = ([start.evidence for start in side] for side in (reference, candidate))
    timed, counted = figures(old, new), [*_counts(old, new)]
    speeds = [each for each in timed if each.name != _DRAFTS]  # drafts are a means to speed
    floors = _floors(old)
    moved = [each for each in (*speeds, *counted) if _has_moved(each, floors.get(each.name, SAME))]
    moved.sort(key=lambda each: -abs(each.change))
    gains = [each for each in moved if each.slowdowns[1] < 1]
    losses = [each for each in moved if each not in gains]
    verdict, summary = _conclude(speeds, floors, gains, losses, objections)
    return Comparison(
        verdict,
        summary,
        [*timed, *counted, *_load_time(reference, candidate)],
        [each.name for each in gains],
        [each.name for each in losses],
        median(1 / each.slowdowns[1] for each in speeds) if speeds else None,
    )


def drift(reference: Sequence[Start]) -> list[Figure]:
    """The reference's last measurement against its first."""
    return figures([reference[0].evidence], [reference[-1].evidence]) if reference[1:] else []


def _conclude(
    speeds: Sequence[Figure],
    floors: dict[str, float],
    gains: Sequence[Figure],
    losses: Sequence[Figure],
    objections: Sequence[Verdict],
) -> tuple[Standing, str]:
    faults = [each for each in objections if not _is_told_by_figures(each, losses)]
    moves = ", but ".join(filter(None, [_listed(gains), _listed(losses)]))
    if faults:
        fault = max(faults, key=lambda each: each.outcome == "fail")
        told = f"{fault.check}: {fault.summary}" + (f"; {moves}" if moves else "")
        return "worse" if fault.outcome == "fail" else "inconclusive", told
    if not speeds:
        return "inconclusive", "no timing was finished on both sides; raise checks.budget"
    if moves:
        return "mixed" if gains and losses else "better" if gains else "worse", moves
    large = [it for it in speeds if abs(it.change) >= max(_UNMISSABLE, floors[it.name])]
    typical = median(each.change if each.higher_is_better else -each.change for each in speeds)
    reach = median((each.high - each.low) / 2 for each in speeds)
    told = f"the median gain in speed is {typical:+.1%}, give or take {reach:.0%}"
    if large or abs(typical) >= SAME or reach >= _UNMISSABLE:
        return "inconclusive", f"too noisy to tell: {_listed(large) or told}; add --rounds"
    return "same", told


def _is_told_by_figures(objection: Verdict, losses: Sequence[Figure]) -> bool:
    """Those take in all the starts, and so know better than a verdict on one of them."""
    if objection.check == "prefix_cache":
        return any(each.name == _HITS for each in losses)
    return (
        objection.is_among(["performance"])
        and objection.check != memory.PROBE
        and bool(objection.rows)
    )


def _has_moved(found: Figure, floor: float) -> bool:
    towards_zero = found.change - found.low if found.change > 0 else found.high - found.change
    return abs(found.change) >= floor and abs(found.change) > _AMONG_MANY * towards_zero


def _floors(reference: Sequence[Evidence]) -> dict[str, float]:
    return {
        QUANTITIES[key].name: max(SAME, least_noticeable(series) - 1)
        for evidence in reference
        for key, series in evidence.timings.items()
        if key in QUANTITIES and series
    }


def _counts(old: Sequence[Evidence], new: Sequence[Evidence]) -> Iterator[Figure]:
    """What is counted has no noise within a start, so its interval spans the starts."""
    for name, unit, read in (
        (_HITS, "%", _hits),
        ("KV capacity", "tokens", _capacity),
    ):
        before, after = ([it for it in map(read, side) if it is not None] for side in (old, new))
        if before and after and min(before) > 0:
            yield Figure(
                name=name,
                unit=unit,
                reference=fmean(before),
                candidate=fmean(after),
                change=fmean(after) / fmean(before) - 1,
                low=min(after) / max(before) - 1,
                high=max(after) / min(before) - 1,
                higher_is_better=True,
            )


def _capacity(evidence: Evidence) -> float | None:
    sample = evidence.performance
    return (sample.capacity_tokens or sample.capacity_in_blocks) if sample else None


def _hits(evidence: Evidence) -> float | None:
    """The share of a repeated prompt that came from the cache."""
    if not (sample := evidence.prefix_cache):
        return None
    return 100 * sample.longest.repeat.low / sample.longest.length if sample.probes else 0


def _load_time(reference: Sequence[Start], candidate: Sequence[Start]) -> Iterator[Figure]:
    """It decides nothing: a candidate's first start compiles what the reference has cached."""
    old, new = (
        [[Timing(cost=start.load_seconds)] for start in side if start.load_seconds]
        for side in (reference, candidate)
    )
    if old and new:
        in_ms = figure(_LOAD_TIME, old, new)
        yield replace(in_ms, reference=in_ms.reference / 1000, candidate=in_ms.candidate / 1000)


def _listed(found: Sequence[Figure]) -> str:
    told = [
        f"{each.name} {percent(each.change)}" + f" ({each.row.note})" * (each.low != each.high)
        for each in found[:2]
    ]
    return ", ".join(told) + (f" and {len(found) - 2} more" if found[2:] else "")
