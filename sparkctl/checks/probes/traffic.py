"""Replays the user's workload twice, so that a server's difference from itself is known."""

import json
import math
import re
import time
from collections.abc import Iterator, Sequence
from itertools import accumulate
from statistics import fmean

from pydantic import Field

from sparkctl.checks.answers import Answer
from sparkctl.checks.client import Batch, Request
from sparkctl.checks.failures import OutOfTime
from sparkctl.checks.intervals import Timing
from sparkctl.checks.probes import speed
from sparkctl.checks.probes.cases import is_overdue, patience
from sparkctl.checks.probes.flaws import FLAWS
from sparkctl.checks.probes.hit_counter import HITS, QUERIES
from sparkctl.checks.session import Scope, Session, fresh_salt
from sparkctl.checks.verdict import (
    NO_TIME,
    Example,
    Record,
    Row,
    Verdict,
    inconclusive,
    one_line,
    passed,
    regressed,
    skipped,
)
from sparkctl.checks.workload import ROUTES, Entry, Workload

PROBE, SPEED = "output.workload", "performance.workload"
_ALPHA = 0.005
"""The chance of a false alarm that each test may have."""
_NEAR_TIES = 0.02
"""The share of a model's greedy answers that a harmless release may turn in any one way."""
_PROMPT_TOKENS_A_STEP = 64
_MOST_EXAMPLES = 10
_FAILS = "fail"
_ECHO = re.compile(r"'input':|input_value=")
"""Where a validation error of vLLM's begins to quote the request."""


class Attempt(Record):
    flaws: tuple[str, ...]
    seconds: float
    late: bool = False
    said: str = Field(default="", exclude=True)
    """Never stored with the evidence."""


class TrafficSample(Record):
    digest: str
    width: int
    passes: tuple[tuple[Attempt, ...], tuple[Attempt, ...]]
    """Each has the first so many of the workload's entries."""
    hit_share: float | None = None
    timings: dict[str, tuple[Timing, ...]] = Field(default_factory=dict)


def measure(session: Session, before: TrafficSample | None) -> TrafficSample:
    workload = session.scope.workload
    assert workload
    before = before if before and before.digest == workload.digest else None
    width = session.width_like(before.width) if before else _width(session, workload.entries)
    entries = workload.entries[: len(before.passes[0])] if before else workload.entries
    half_time = math.inf if before else time.monotonic() + session.seconds_left() / 2.2
    first = [*_pass(session, entries, width, half_time, before.passes[0] if before else ())]
    sent = sum(len(batch.answers) for batch in first)
    second = [*_pass(session, entries[:sent], width, math.inf)]
    timings = tuple(filter(None, map(_timing, first + second)))
    return TrafficSample(
        digest=workload.digest,
        width=width,
        passes=(_attempts(entries, first), _attempts(entries, second)),
        hit_share=_hit_share(first),
        timings={"workload": timings} if timings else {},
    )


def _width(session: Session, entries: Sequence[Entry]) -> int:
    """As many at once as the server can read in half a pass: few end before all are read."""
    batch = entries[: min(session.width, math.ceil(len(entries) / 2))]
    tokens = (len(json.dumps(entry.body, ensure_ascii=False)) / 4 for entry in batch)
    affordable = session.seconds_left() / 4 / session.pace.prefill
    return max(sum(total <= affordable for total in accumulate(tokens)), 1)


def _pass(
    session: Session,
    entries: Sequence[Entry],
    width: int,
    until: float,
    like: Sequence[Attempt] = (),
) -> Iterator[Batch]:
    """Each pass starts with a cold cache, and its requests can hit what they leave there.

    A batch that takes far longer than those of `like` is cut off while there is time for another
    pass, which tells a request that hangs from an answer that ran on by chance.
    """
    client, salt, deadline = session.client, fresh_salt(), session.client.deadline
    for start in range(0, len(entries), width):
        if time.monotonic() >= (min(until, deadline) if start else deadline):
            return
        client.server.progress(f"replaying the workload: {start} of {len(entries)}")
        requests = []
        for entry in entries[start : start + width]:
            body = {**entry.body, "cache_salt": salt}
            if body.get("model") not in client.served:
                body["model"] = client.model.id
            if body.get("stream") and entry.path.endswith("completions"):
                body["stream_options"] = {"include_usage": True}
            requests.append(Request(entry.path, body))
        usual = max((each.seconds for each in like[start : start + width]), default=math.inf)
        now = time.monotonic()
        with client.until(min(max(now + patience(usual) + 1, (now + deadline) / 2), deadline)):
            batch = client.replay(requests, width, watch=True)
        yield batch


def _attempts(entries: Sequence[Entry], batches: Sequence[Batch]) -> tuple[Attempt, ...]:
    answers = [answer for batch in batches for answer in batch.answers]
    return tuple(map(_attempt, entries, answers))


def _attempt(entry: Entry, answer: Answer) -> Attempt:
    seconds = round(answer.reply.seconds, 2)
    if answer.failure:
        late = isinstance(answer.failure, OutOfTime)
        said = f"no answer in {seconds:g} s" if late else _ECHO.split(str(answer.failure))[0]
        return Attempt(flaws=(_FAILS,), seconds=seconds, late=late, said=said)
    flaws = tuple(flaw for flaw, has in FLAWS.items() if has(entry.body, answer))
    calls = [f"[calls {call.name}({call.arguments})]" for call in answer.tool_calls.values()]
    thought = (
        [f"[reasoning: {answer.reasoning}]"]
        if answer.reasoning and not (calls or answer.text)
        else []
    )
    said = one_line(" ".join([*calls, answer.text, *thought]), 400) or "[nothing]"
    return Attempt(flaws=flaws, seconds=seconds, said=said)


def _timing(batch: Batch) -> Timing | None:
    """Sampled answers differ in length, so the time is spread over all the work that was done."""
    answers = [answer for answer in batch.answers if not answer.reply.late]
    if len(answers) < 0.75 * len(batch.answers):
        return None
    seconds = fmean(answer.reply.seconds for answer in answers)
    each = fmean(it.new_tokens + it.prompt_tokens / _PROMPT_TOKENS_A_STEP for it in answers)
    tokens = each * len(batch.answers)
    return Timing(cost=seconds / (tokens or 1), load=speed.decoding_load(batch), seconds=seconds)


def _hit_share(batches: Sequence[Batch]) -> float | None:
    """None where the server does not say, or other clients' hits are mixed in."""
    answers = [answer for batch in batches for answer in batch.answers]
    read = sum(answer.prompt_tokens for answer in answers)
    if read and all(answer.cached_tokens is not None for answer in answers):
        return sum(answer.cached_tokens or 0 for answer in answers) / read
    queries, hits = (sum(batch.growth(name) or 0 for batch in batches) for name in (QUERIES, HITS))
    return hits / queries if 0 < queries <= 1.05 * read else None


def judge(scope: Scope, after: TrafficSample, before: TrafficSample | None) -> Iterator[Verdict]:
    before = before if before and before.digest == after.digest else None
    assert scope.workload
    yield _judge_answers(scope, scope.workload, after, before)
    old = before.timings if before and before.width == after.width else {}
    if after.timings:
        yield from speed.judge_timings(scope, after.timings, old)
    elif old:
        summary = "the old server had time for a batch of the workload, and this one had not"
        yield inconclusive(SPEED, summary, "Raise checks.budget.").but(provisional=True)
    else:
        yield skipped(SPEED, NO_TIME)


def _judge_answers(
    scope: Scope, workload: Workload, after: TrafficSample, before: TrafficSample | None
) -> Verdict:
    answered = [attempt for attempt in after.passes[0] if _FAILS not in attempt.flaws]
    told = f"{len(answered):,} of the workload's {workload.total:,} requests"
    if before is None:
        if answered:
            return skipped(PROBE, f"{told} were answered, with no baseline to compare")
        first = after.passes[0][0].said if after.passes[0] else "there was no time"
        hint = "Correct the workload's requests, or raise checks.budget."
        return inconclusive(PROBE, f"none of the workload's requests was answered: {first}", hint)
    pairs = [*_pairs(before, after)]
    problems: list[str] = []
    examples: dict[int, Example] = {}
    for flaw in (_FAILS, *FLAWS):
        worse = _worsened(flaw, pairs)
        for index, old, new in worse:
            examples.setdefault(index, _example(scope, workload, index, flaw, old, new))
        problems += [f"{len(worse)} of {len(pairs)} requests now {flaw}"] if worse else []
    then, now = before.hit_share, after.hit_share
    rows = []
    if then is not None and now is not None and len(after.passes[0]) == len(before.passes[0]):
        rows.append(Row(name="workload cache hits", before=100 * then, after=100 * now, unit="%"))
        if then - now > max(0.1, then * scope.config.prefix_cache.max_loss):
            problems.append(f"its cache hits fell from {then:.0%} to {now:.0%} of its prompts")
    if problems:
        verdict = regressed(PROBE, f"in {workload.name}, {', '.join(problems)}")
    elif not pairs:
        verdict = inconclusive(PROBE, "no request of the workload was answered in time")
    else:
        verdict = passed(PROBE, f"{told} were answered, no worse than before")
    shown = tuple(examples.values())[:_MOST_EXAMPLES]
    return verdict.showing({"workload_requests": len(pairs)}, *rows).but(examples=shown)


_Pair = tuple[int, Sequence[Attempt], Sequence[Attempt]]


def _pairs(before: TrafficSample, after: TrafficSample) -> Iterator[_Pair]:
    """Each request with as many attempts on either side. One that hangs counts as failed."""
    for index in range(min(len(before.passes[0]), len(after.passes[0]))):
        old = [each[index] for each in before.passes if index < len(each) and not each[index].late]
        usual = max((attempt.seconds for attempt in old), default=math.inf)
        new = [each[index] for each in after.passes if index < len(each)]
        new = [attempt for attempt in new if not attempt.late or is_overdue(attempt.seconds, usual)]
        if count := min(len(old), len(new)):
            yield index, old[:count], new[:count]


def _worsened(flaw: str, pairs: Sequence[_Pair]) -> list[_Pair]:
    """The requests that gained the flaw, if they are more than chance would make them."""

    def count(attempts: Sequence[Attempt]) -> int:
        return sum(flaw in attempt.flaws for attempt in attempts)

    if flaw != _FAILS:
        pairs = [p for p in pairs if not any(_FAILS in each.flaws for each in (*p[1], *p[2]))]
    worse = [(index, old, new) for index, old, new in pairs if count(new) > count(old)]
    better = sum(count(new) < count(old) for _, old, new in pairs)
    # A request that was sent only once might have wavered.
    wavering = sum(0 < count(old) < 2 if len(old) > 1 else flaw != _FAILS for _, old, _ in pairs)
    # By chance, at most as many get worse as get better, and at most as many as waver.
    often = _binomial_tail(len(worse), len(worse) + better + wavering, 1 / 3) < _ALPHA
    # And of those that waver, at most one in eight is fine twice and then flawed twice.
    # An answer that was cut off only once may have run on by chance.
    turned = sum(
        count(new) - count(old) == len(new) and (len(new) > 1 or not new[0].late)
        for _, old, new in worse
    )
    expected = wavering / 8 + (0 if flaw == _FAILS else max(_NEAR_TIES * len(pairs), better))
    return worse if often or _poisson_tail(turned, expected) < _ALPHA else []


def _binomial_tail(least: int, trials: int, chance: float) -> float:
    counts = range(least, trials + 1)
    return sum(math.comb(trials, k) * chance**k * (1 - chance) ** (trials - k) for k in counts)


def _poisson_tail(least: int, mean: float) -> float:
    tail, term = 1.0, math.exp(-mean)
    for k in range(least):
        tail, term = tail - term, term * mean / (k + 1)
    return tail


def _example(
    scope: Scope,
    workload: Workload,
    index: int,
    flaw: str,
    old: Sequence[Attempt],
    new: Sequence[Attempt],
) -> Example:
    entry = workload.entries[index]
    prompt = entry.body[ROUTES[entry.path]]
    is_chat = isinstance(prompt, list) and isinstance(prompt[-1], dict)
    last = json.dumps(prompt[-1] if is_chat else prompt, ensure_ascii=False)
    return Example(
        source=f"{workload.name}:{entry.line}",
        problem=f"among those that now {flaw}",
        before=next(each.said for each in old if flaw not in each.flaws) or "[not stored]",
        after=next(each.said for each in new if flaw in each.flaws),
        prompt=one_line(last, 400) if scope.config.output.keep_prompts else "",
    )
