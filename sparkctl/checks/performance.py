"""`performance`: capacity, speed and draft acceptance are not far below the baseline's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from sparkctl.checks.config import PerformanceConfig
from sparkctl.checks.probes.performance import PerformanceSample
from sparkctl.checks.verdict import Row, Verdict, failed, passed, skipped

CHECK = "performance"
# Smaller differences, in seconds, are a scheduler's whims at any ratio.
_LEAST_FIRST_TOKEN = 0.05
_LEAST_PER_TOKEN = 0.002
_UNDER_TRAFFIC = "other clients may have been served"
_BUSY_HOST = "the host was busy with other programs"


@dataclass(frozen=True)
class _Finding:
    row: Row
    worse: bool | None
    """None when it is only reported."""


def judge(
    config: PerformanceConfig, after: PerformanceSample, before: PerformanceSample | None
) -> Verdict:
    old = before or PerformanceSample(quiet=True)
    findings = [
        _capacity(config, after, old),
        *_timings(config, after, old),
        _acceptance(config, after, old),
    ]
    findings = [each for each in findings if (each.row.before, each.row.after) != (None, None)]
    worse = [_change(each.row) for each in findings if each.worse]
    judged = [each.row.name for each in findings if each.worse is not None]
    reported = [each.row.name for each in findings if each.row.note]
    caveat = f"; load may have differed for {', '.join(reported)}" if reported else ""
    if worse:
        verdict = failed(CHECK, "; ".join(worse))
    elif judged:
        verdict = passed(CHECK, f"within limits: {', '.join(judged)}{caveat}")
    else:
        verdict = skipped(CHECK, f"{'nothing' if before else 'no baseline'} to compare{caveat}")
    numbers = {each.row.name.lower().replace(" ", "_"): each.row.after for each in findings}
    return verdict.showing(numbers, *(each.row for each in findings))


def _change(row: Row) -> str:
    name, before, after, *_ = row.cells()
    return f"{name} went from {before} to {after}"


def _capacity(
    config: PerformanceConfig, after: PerformanceSample, before: PerformanceSample
) -> _Finding:
    now, then = after.capacity_tokens, before.capacity_tokens
    if now is None or (then is None and before.capacity_in_blocks):
        now, then = after.capacity_in_blocks, before.capacity_in_blocks
    worse = now < then * (1 - config.max_capacity_loss) if now and then else None
    return _Finding(Row(name="KV capacity", before=then, after=now, unit="tokens"), worse)


def _timings(
    config: PerformanceConfig, after: PerformanceSample, before: PerformanceSample
) -> list[_Finding]:
    def finding(row: Row, now: Sequence[float], then: Sequence[float], least: float) -> _Finding:
        if not (now and then):
            return _Finding(row, None)
        if not (after.quiet and before.quiet):
            return _reported(row, _UNDER_TRAFFIC)
        usual, noise = median(then), median(then) - min(then)
        limit = max(usual * config.max_slowdown, usual + 4 * noise, usual + least)
        # Other programs can slow the server by as much as they outnumber the host's cores.
        if limit < min(now) <= limit * (1 + after.host_load):
            return _reported(row, _BUSY_HOST)
        return _Finding(row, min(now) > limit)

    def milliseconds(seconds: Sequence[float]) -> float | None:
        return 1000 * median(seconds) if seconds else None

    def rate(seconds: Sequence[float]) -> float | None:
        return 1 / max(median(seconds), 1e-6) if seconds else None

    latency = Row(
        name="time to first token" if after.per_token else "request time",
        before=milliseconds(before.first_token),
        after=milliseconds(after.first_token),
        unit="ms",
    )
    decoding = Row(
        name="decode rate",
        before=rate(before.per_token),
        after=rate(after.per_token),
        unit="tokens/s",
    )
    return [
        finding(latency, after.first_token, before.first_token, _LEAST_FIRST_TOKEN),
        finding(decoding, after.per_token, before.per_token, _LEAST_PER_TOKEN),
    ]


def _acceptance(
    config: PerformanceConfig, after: PerformanceSample, before: PerformanceSample
) -> _Finding:
    now = after.accepted / after.drafted if after.drafted else None
    then = before.accepted / before.drafted if before.drafted else None
    row = Row(
        name="draft acceptance",
        before=None if then is None else 100 * then,
        after=None if now is None else 100 * now,
        unit="%",
    )
    if not (then and before.drafted):
        return _Finding(row, None)
    if not (after.quiet and before.quiet):
        return _reported(row, _UNDER_TRAFFIC)
    error = math.sqrt(then * max(1 - then, 0) * 2 / before.drafted)
    # A drafter that has stopped drafting has nothing accepted.
    return _Finding(row, then - (now or 0) > max(then * config.max_acceptance_loss, 4 * error))


def _reported(row: Row, reason: str) -> _Finding:
    return _Finding(row.model_copy(update={"note": f"not judged: {reason}"}), None)
