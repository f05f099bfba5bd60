"""`performance.memory`: the server's processes do not grow with each request.

A leak first fills what earlier requests have freed, which can be 100 MiB. So the requests are as
cheap as can be, to send hundreds, and only the last of them are judged.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median

from sparkctl.checks.failures import OutOfTime
from sparkctl.checks.probes.speed import NO_BASELINE
from sparkctl.checks.session import Scope, Session, greedy
from sparkctl.checks.verdict import (
    AS_BEFORE,
    NO_TIME,
    Record,
    Row,
    Verdict,
    failed,
    passed,
    regressed,
    skipped,
)

PROBE = "performance.memory"
_REQUESTS = 32
"""In one burst."""
_MOST_BURSTS = 12
_JUDGED_BURSTS = 3
_LEAK = 128 << 10
"""Bytes for each request."""


class MemorySample(Record):
    resident: tuple[int, ...]
    """The server's bytes after each burst. Empty if its processes were not found."""


def measure(session: Session, before: MemorySample | None) -> MemorySample:
    resident: list[int] = []
    try:
        while len(resident) < _MOST_BURSTS:
            requests = [greedy("A", 1) for _ in range(_REQUESTS)]
            batch = session.client.replay(requests, session.width, watch=True).require()
            if batch.reading.memory is None:
                break
            resident.append(batch.reading.memory)
    except OutOfTime:
        if not resident:
            raise
    return MemorySample(resident=tuple(resident))


def judge(scope: Scope, after: MemorySample, before: MemorySample | None) -> Iterator[Verdict]:
    if len(after.resident) <= _JUDGED_BURSTS:
        unseen = "the server's processes were not found on its host"
        yield skipped(PROBE, NO_TIME if after.resident else unseen)
        return
    growth, old = _growth(after.resident), before.resident if before else ()
    leak = f"the server's memory grows by {growth / 2**20:.1f} MiB with every request"
    if growth < _LEAK:
        verdict = passed(PROBE, "it is steady") if before else skipped(PROBE, NO_BASELINE)
    elif _growth(old) >= growth / 2:
        verdict = failed(PROBE, leak).excused(AS_BEFORE)
    else:
        verdict = regressed(PROBE, leak)
    then, now = old[-1] / 2**20 if old else None, after.resident[-1] / 2**20
    row = Row(name="resident memory", before=then, after=now, unit="MiB")
    yield verdict.showing({"resident_mib": now}, row)


def _growth(resident: Sequence[int]) -> float:
    """For each request. Warming up comes in jumps, which a median passes over."""
    steps = [later - earlier for earlier, later in pairwise(resident)]
    return median(steps[-_JUDGED_BURSTS:] or [0]) / _REQUESTS
