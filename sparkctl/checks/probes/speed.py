"""`performance`: timed rounds of short requests, and the verdicts on every timed figure."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import fmean, median

from pydantic import Field

from sparkctl.checks.answers import Answer
from sparkctl.checks.client import Batch
from sparkctl.checks.failures import OutOfTime
from sparkctl.checks.intervals import DRIFT, QUANTITIES, Figure, Timing, figure, uncertainty, usual
from sparkctl.checks.session import Scope, Session, most_at_once, within
from sparkctl.checks.verdict import (
    Record,
    Row,
    Verdict,
    failed,
    inconclusive,
    passed,
    regressed,
    skipped,
)

Timings = Mapping[str, tuple[Timing, ...]]
"""By the keys of `QUANTITIES`, one for each round."""

CAPACITY, SPEEDUP = "performance.capacity", "performance.min_speedup"
NO_BASELINE = "no baseline to compare"
_MAIN = "performance.decode"
_GAINS = ("request", "decode", "sampled", "together", "together_sampled", "workload")
_GROSS = 1.5
"""A slowdown that no cold start explains, and that is never let through for want of certainty."""
_BLIND = 2
"""An interval that reaches this far says nothing."""
_RESOLUTION = 0.025
"""A smaller difference in a request's seconds is a scheduler's whim at any ratio."""
_PRECISE = 1.08
MOST_ROUNDS = 10
_QUIET_HINT = (
    "Take the host out of service with `before_stop` and `drain`, stop its other programs, or "
    "raise checks.budget."
)


class Sizes(Record):
    prompt_tokens: int
    new_tokens: int
    width: int


class SpeedSample(Record):
    capacity_tokens: int | None = None
    capacity_in_blocks: int | None = None
    """Blocks times their size, which is all that vLLM 0.23 and earlier report."""
    sizes: Sizes | None = None
    timings: dict[str, tuple[Timing, ...]] = Field(default_factory=dict)

    def timings_like(self, sizes: Sizes | None) -> Timings:
        """A batch can't be compared with one of another width."""
        alike = not (sizes and self.sizes) or sizes == self.sizes
        return {key: it for key, it in self.timings.items() if alike or "together" not in key}


def measure(session: Session, before: SpeedSample | None) -> SpeedSample:
    """Time what the baseline timed, or else what suits this server's speed."""
    metrics = session.first_metrics
    sample = SpeedSample(
        capacity_tokens=metrics.capacity_tokens, capacity_in_blocks=metrics.capacity_in_blocks
    )
    if not any(session.scope.has(quantity.probe) for quantity in QUANTITIES.values()):
        return sample
    suitable = _sizes(session)  # which also warms the greedy paths up
    sizes = before.sizes if before and before.sizes else suitable
    if session.scope.has("performance.together"):
        sizes = sizes.model_copy(update={"width": session.width_like(sizes.width)})
    old = before.timings_like(sizes) if before else {}
    _warm_the_sampler_up(session, sizes)
    timings: dict[str, tuple[Timing, ...]] = {}
    fewest = session.config.performance.samples
    for index in range(max(map(len, old.values()), default=max(fewest, MOST_ROUNDS))):
        session.client.server.progress(f"timing round {index + 1}")
        began = time.monotonic()
        try:
            for key, timing in _round(session, sizes, index):
                timings[key] = (*timings.get(key, ()), timing)
        except OutOfTime:
            if not timings:
                raise
            break
        no_time = not old and session.seconds_left() < time.monotonic() - began
        if is_clear(session.scope, timings, old, index + 1) or (no_time and index + 1 >= fewest):
            break
    return sample.model_copy(update={"sizes": sizes, "timings": timings})


def _sizes(session: Session) -> Sizes:
    """Long enough on a GPU that kernels outweigh overheads, and still brief on a CPU."""
    pace, longest = session.pace, session.client.max_length
    seconds = min(session.seconds_left() / 40, 1)
    return Sizes(
        prompt_tokens=within(seconds / 2 / pace.prefill, 32, min(2048, longest // 2)),
        new_tokens=within(seconds / pace.step, 8, min(256, longest // 4)),
        width=session.width,
    )


def _warm_the_sampler_up(session: Session, sizes: Sizes) -> None:
    """vLLM compiles a kernel for the first sampled batch, which takes a GPU 7 to 15 s."""
    if session.client.task == "generate" and session.may_sample and not session.scope.light:
        began, length = time.monotonic(), within(0.2 / session.pace.step, 2, sizes.new_tokens)
        requests = [session.timed(8, length, n, greedy=False) for n in range(sizes.width)]
        session.client.replay(requests, sizes.width)
        session.aim += time.monotonic() - began


def _round(session: Session, sizes: Sizes, index: int) -> Iterator[tuple[str, Timing]]:
    has, generates = session.scope.has, session.client.task == "generate"
    sampled = generates and session.may_sample
    longest = session.client.max_length // 2
    prompt_tokens, new_tokens = min(sizes.prompt_tokens, longest), min(sizes.new_tokens, longest)

    def run(width: int, prompt_tokens: int, *, greedy: bool = True) -> Batch:
        length = new_tokens if width == 1 else max(new_tokens // 2, 8)
        variants = range(index * width, (index + 1) * width)
        requests = [session.timed(prompt_tokens, length, n, greedy=greedy) for n in variants]
        return session.client.replay(requests, width, watch=True).require()

    greedy = [run(1, prompt_tokens)]
    yield "first_token" if generates else "request", time_to_first_token(greedy[0])
    yield from named("decode", time_a_token(greedy[0]))
    if has("performance.together") and sizes.width > 1:
        greedy.append(run(sizes.width, 8 if generates else prompt_tokens))
        yield "together", time_together(greedy[-1])
        if sampled:
            yield "together_sampled", time_together(run(sizes.width, 8, greedy=False))
    if has("performance.sampled") and sampled:
        yield from named("sampled", time_a_token(run(1, 8, greedy=False)))
    yield from named("drafts", _steps_a_draft_token(greedy))


def is_clear(scope: Scope, timings: Timings, before: Timings, rounds: int) -> bool:
    """Whether more rounds would change no verdict."""
    enough = rounds >= scope.config.performance.samples
    if not before:
        return enough and all(
            uncertainty(series) < max(_PRECISE, least_noticeable(series))
            for series in timings.values()
        )
    limit = scope.config.performance.max_slowdown
    bounds = [
        (
            *figure(QUANTITIES[key], [before[key]], [timings[key]]).slowdowns,
            least_noticeable(before[key]),
        )
        for key in timings.keys() & before.keys()
    ]
    if rounds >= 3 and any(least > max(limit, 2 * _GROSS, floor) for least, *_, floor in bounds):
        return True
    harmless = all(most < max(limit, floor) for *_, most, floor in bounds)
    return enough and (scope.light or (harmless and not scope.has(SPEEDUP)))


# What one watched replay says of the server's speed


def named(key: str, timing: Timing | None) -> Iterator[tuple[str, Timing]]:
    if timing:
        yield key, timing


def time_to_first_token(batch: Batch) -> Timing:
    """Of the batch's first request."""
    answer = batch.answers[0]
    seconds = answer.arrivals[0][0] if answer.arrivals else answer.reply.seconds
    read, written = _others(batch)
    others = (read + 16 * written) / max(answer.prompt_tokens, 1)
    return Timing(cost=seconds, load=(1 + others) * _host_load(batch), seconds=seconds)


def time_a_token(batch: Batch) -> Timing | None:
    """None where the tokens did not come one after the other."""
    arrivals = batch.answers[0].arrivals
    if len(arrivals) < 2:
        return None
    seconds, tokens = arrivals[-1][0] - arrivals[0][0], _later_tokens(batch.answers[0])
    return _decoding(batch, seconds / tokens, _typical_step(batch.answers[0]), seconds)


def time_together(batch: Batch) -> Timing:
    """A request's wait in the server's queue counts, and its wait for a connection does not."""
    answers = batch.answers
    each = fmean(a.reply.seconds / (a.new_tokens or a.prompt_tokens or 1) for a in answers)
    steps = [_typical_step(answer) for answer in answers if len(answer.arrivals) > 1]
    typical = median(steps) / most_at_once(answers) if steps else None
    return _decoding(batch, each / len(answers), typical, fmean(a.reply.seconds for a in answers))


def _decoding(batch: Batch, cost: float, typical: float | None, seconds: float) -> Timing:
    # Tokens that came in bursts have no typical step.
    believable = typical if typical and typical > cost / 8 else None
    return Timing(cost=cost, typical=believable, load=decoding_load(batch), seconds=seconds)


def decoding_load(batch: Batch) -> float:
    """Another stream costs a batch at most half a step, and a prompt's token far less."""
    read, written = _others(batch)
    own = sum(answer.new_tokens or answer.prompt_tokens / 128 for answer in batch.answers)
    return (1 + (written / 2 + read / 128) / (own or 1)) * _host_load(batch)


def _later_tokens(answer: Answer) -> int:
    return max(max(answer.new_tokens, answer.arrivals[-1][1]) - answer.arrivals[0][1], 1)


def _typical_step(answer: Answer) -> float:
    gaps = [later - earlier for (earlier, _), (later, _) in pairwise(answer.arrivals)]
    return median(gaps) * len(gaps) / _later_tokens(answer)


def _others(batch: Batch) -> tuple[float, float]:
    """The tokens that the server read and wrote for other clients meanwhile."""
    read = batch.growth("vllm:prompt_tokens_total") or 0
    written = batch.growth("vllm:generation_tokens_total") or 0
    read -= sum(answer.prompt_tokens for answer in batch.answers)
    written -= sum(answer.new_tokens or 1 for answer in batch.answers)
    return max(read, 0), max(written, 0)


def _host_load(batch: Batch) -> float:
    """Other programs can have cost the server no more than the time that it waited for a core."""
    return 1 / max(1 - batch.reading.waited / batch.seconds, 0.05)


def _steps_a_draft_token(batches: Sequence[Batch]) -> Timing | None:
    def total(name: str) -> float:
        return sum(batch.growth(f"vllm:spec_decode_num_{name}_total") or 0 for batch in batches)

    if not batches[0].metrics[1].has_drafter:
        return None
    own = sum(answer.new_tokens for batch in batches for answer in batch.answers)
    others = sum(_others(batch)[1] for batch in batches)
    # With half a token, a drafter that has stopped still gets a figure.
    steps = total("drafts") or own or 1
    return Timing(cost=steps / max(total("accepted_tokens"), 0.5), load=1 + others / (own or 1))


# Verdicts


def judge(scope: Scope, after: SpeedSample, before: SpeedSample | None) -> Iterator[Verdict]:
    old = before or SpeedSample()
    yield _capacity(scope, after, old)
    yield from judge_timings(scope, after.timings, old.timings_like(after.sizes))
    drafts = "performance.drafts"
    lost = "drafts" in old.timings and "drafts" not in after.timings and "together" in after.timings
    if lost and not scope.may_have_set("speculative-config"):
        yield regressed(drafts, "the server no longer has a drafter")
    decoded = "decode" in old.timings and "decode" not in after.timings
    if decoded and after.timings:
        yield regressed(_MAIN, "a stream's tokens no longer come one after the other")


def _capacity(scope: Scope, after: SpeedSample, before: SpeedSample) -> Verdict:
    now, then = after.capacity_tokens, before.capacity_tokens
    if now is None or (then is None and before.capacity_in_blocks):
        now, then = after.capacity_in_blocks, before.capacity_in_blocks
    if not now:
        return skipped(CAPACITY, "the server does not report its KV capacity")
    row = Row(name="KV capacity", before=then, after=now, unit="tokens")
    if not then:
        verdict = skipped(CAPACITY, NO_BASELINE)
    elif now < then * (1 - scope.config.performance.max_capacity_loss):
        verdict = regressed(CAPACITY, _told(row))
    else:
        verdict = passed(CAPACITY, _told(row))
    return verdict.showing({"kv_capacity": now}, row)


def judge_timings(scope: Scope, after: Timings, before: Timings) -> Iterator[Verdict]:
    """One verdict for each probe: that of its worst figure."""
    by_probe: dict[str, list[Verdict]] = {}
    for key in filter(after.__contains__, QUANTITIES):
        verdict = _judge_figure(scope, key, after[key], before.get(key))
        by_probe.setdefault(verdict.check, []).append(verdict)
    for verdicts in by_probe.values():
        worst = max(
            verdicts,
            key=lambda v: (v.blocking, not v.provisional, v.outcome == "fail", v.outcome != "pass"),
        )
        numbers = {name: value for each in verdicts for name, value in each.numbers.items()}
        yield worst.but(numbers=numbers, rows=tuple(row for each in verdicts for row in each.rows))


def _judge_figure(
    scope: Scope, key: str, after: Sequence[Timing], before: Sequence[Timing] | None
) -> Verdict:
    quantity, config = QUANTITIES[key], scope.config.performance
    number = quantity.name.replace(" ", "_")
    if not before:
        row = Row(name=quantity.name, before=None, after=usual(quantity, after), unit=quantity.unit)
        return skipped(quantity.probe, NO_BASELINE).showing({number: row.after}, row)
    # A day's drift is in the machine's speed, and not in what its drafter guesses.
    drift = DRIFT if scope.stored and key != "drafts" else 1
    found = figure(quantity, [before], [after], drift)
    limit = (
        1 / max(1 - config.max_acceptance_loss, 1e-9) if key == "drafts" else config.max_slowdown
    )
    verdict = _conclude(quantity.probe, found, max(limit, least_noticeable(before)), drift)
    doubtful = verdict.blocking and not _are_enough(before, after)
    verdict = verdict.but(provisional=True) if doubtful else verdict
    return verdict.showing({number: found.candidate}, found.row)


def _are_enough(before: Sequence[Timing], after: Sequence[Timing]) -> bool:
    """Of one or two rounds, a single stall can make any figure."""
    return min(len(before), len(after)) >= 3


def _conclude(probe: str, found: Figure, limit: float, drift: float) -> Verdict:
    least, likely, most = found.slowdowns
    told = _told(found.row)
    if likely >= limit and least > 1:
        return regressed(probe, told).but(provisional=least < _GROSS)
    unclear = inconclusive(probe, f"{told}, which is too uncertain to judge", _QUIET_HINT)
    blind = most >= max(limit, _BLIND) * drift
    if (blind and probe == _MAIN) or likely >= max(limit, _GROSS) * drift:
        return unclear.but(provisional=True)
    if probe == _MAIN and likely >= limit * drift:
        return unclear.but(blocking=False, hint="")
    return skipped(probe, unclear.summary) if blind else passed(probe, told)


def judge_speedup(scope: Scope, after: Timings, before: Timings) -> Verdict:
    """With a workload, its throughput must gain. Otherwise any rate of decoding may."""
    wanted = scope.config.performance.min_speedup or 1
    keys = ["workload"] if after.get("workload") and before.get("workload") else _GAINS
    figures = [
        figure(QUANTITIES[key], [before[key]], [after[key]], DRIFT if scope.stored else 1)
        for key in keys
        if _are_enough(before.get(key, ()), after.get(key, ()))
    ]
    if not figures:
        return failed(SPEEDUP, "min_speedup is set, but there are too few timings to compare")
    gains = [each for each in figures if each.slowdowns[1] <= 1 / wanted and each.slowdowns[2] < 1]
    best = min(gains or figures, key=lambda each: each.slowdowns[1])
    if gains:
        return passed(SPEEDUP, _told(best.row))
    summary = f"not shown to be {wanted:g} times as fast: at best, {_told(best.row)}"
    return failed(SPEEDUP, summary).but(provisional=True)


def too_noisy(scope: Scope, sample: SpeedSample) -> Iterator[Verdict]:
    """What a baseline shows by itself: that no comparison with it could rule out half the speed."""
    for key, series in sample.timings.items():
        spread = uncertainty(series)
        tolerated = max(_BLIND, scope.config.performance.max_slowdown, least_noticeable(series))
        if QUANTITIES[key].probe == _MAIN and spread >= tolerated:
            summary = f"the {QUANTITIES[key].name} is uncertain by a factor of {spread:.1f}"
            yield inconclusive(_MAIN, summary, _QUIET_HINT)


def least_noticeable(series: Sequence[Timing]) -> float:
    seconds = median(timing.seconds or math.inf for timing in series)
    return 1 + _RESOLUTION / seconds


def _told(row: Row) -> str:
    name, before, after, change, interval = row.cells()
    return f"{name} went from {before} to {after} ({', '.join(filter(None, (change, interval)))})"
