"""The server at real sizes: a long prompt, and a long answer in a full batch."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile

from pydantic import Field

from sparkctl.checks.answers import Answer
from sparkctl.checks.client import Request
from sparkctl.checks.failures import OutOfTime
from sparkctl.checks.intervals import Timing
from sparkctl.checks.probes import speed, texts
from sparkctl.checks.probes.cases import Case, Result, judge_results, quoted, result_of
from sparkctl.checks.probes.language import SURE_MARGIN
from sparkctl.checks.session import Scope, Session, fresh_salt, greedy, steady, within
from sparkctl.checks.verdict import Record, Verdict, passed, regressed, skipped

LONG_CONTEXT = "output.long_context"
_LONG_PROMPT = 32_000
_LONG_ANSWER = 2048
_TOKENS_IN_ALL = 5000
_CUE = texts.PASSAGE.index(" a little")
_ROUNDS = 3
_CACHE_BESIDE_OTHERS = 0.25


class Utterance(Record):
    """A greedy answer, and how much of it no rounding difference could change."""

    text: str
    tokens: tuple[str, ...]
    sure: int

    @classmethod
    def of(cls, answer: Answer) -> "Utterance":
        leads = answer.leads or [(word, None) for word in answer.text.split()[:2]]
        sure = takewhile(lambda each: each[1] is None or each[1] >= SURE_MARGIN, leads)
        tokens = tuple(token for token, _ in leads)
        return cls(text=answer.text, tokens=tokens, sure=len([*sure]))

    def strays_from(self, other: "Utterance", right: str) -> str | None:
        """`right` is how a perfect model would go on."""
        shared = min(len(other.text), len(right))
        if self.text == other.text or (shared and self.text[:shared] == right[:shared]):
            return None
        turned = self.tokens[: other.sure] != other.tokens[: other.sure]
        misread = self.tokens == other.tokens and self.text.split()[:2] != other.text.split()[:2]
        emptied = _is_degenerate(self.text) and not _is_degenerate(other.text)
        if turned or misread or emptied:
            return f"it reads {quoted(self.text)}, and not {quoted(other.text)}"
        return None


def _is_degenerate(text: str) -> bool:
    return len(set(text.strip())) < 2 or text.count("\ufffd") > 2


def _as_alone(probe: str, label: str, alone: Answer, answers: Sequence[Answer]) -> Result:
    """Whether each answer to `steady` is what it was on the idle server."""

    def strays(*answers: Answer) -> str | None:
        first = Utterance.of(alone)
        faults = (Utterance.of(each).strays_from(first, alone.text) for each in answers)
        return next(filter(None, faults), None)

    return result_of(probe, Case(label, (), strays, certain=True), answers)


# A long prompt


class LongSample(Record):
    characters: int
    new_tokens: int
    prompt_tokens: int = 0
    recalled: Utterance | None = None
    """Asked for the password at the prompt's start."""
    continued: Utterance | None = None
    """Asked to go on with a text that the prompt has had many times."""
    results: tuple[Result, ...] = ()
    timings: dict[str, tuple[Timing, ...]] = Field(default_factory=dict)


def measure_long(session: Session, before: LongSample | None) -> LongSample:
    client = session.client
    sample = _sized(session, before)
    recalling, continuing = _long_prompts(sample.characters)
    timings: dict[str, tuple[Timing, ...]] = {}
    for _ in range(len(before.results) if before else _ROUNDS):
        began, salt = time.monotonic(), fresh_salt()
        # One short answer is under way when the long prompt arrives, and two arrive during it.
        lead = 3 * session.pace.step
        prefill = sample.characters / 4 * session.pace.prefill
        beside = [steady(at) for at in (0, lead + prefill / 8, lead + prefill / 2)]
        long = greedy(recalling, 8, lead, logprobs=2, cache_salt=salt)
        try:
            first = client.replay([long, *beside], 4, watch=True)
            recalled = first.answers[0].require()
            # Logprobs take another path through the sampler, so they are not asked of it.
            timed = greedy(continuing, sample.new_tokens, cache_salt=salt)
            second = client.replay([timed], watch=True).require()
            if not timings:
                asked = greedy(continuing, 8, logprobs=2, cache_salt=salt)
                continued = Utterance.of(client.send(asked.path, asked.body))
        except OutOfTime:
            if not timings:
                raise
            break
        waited = speed.time_to_first_token(first)
        reading = waited.model_copy(update={"cost": waited.cost / max(recalled.prompt_tokens, 1)})
        for key, timing in [
            ("long_prefill", reading),
            *speed.named("long_decode", speed.time_a_token(second)),
        ]:
            timings[key] = (*timings.get(key, ()), timing)
        label = "a short answer beside a long prefill"
        overlap = _as_alone("output.overlap", label, session.first_answer, first.answers[1:])
        found = {
            "prompt_tokens": recalled.prompt_tokens,
            "recalled": Utterance.of(recalled),
            "continued": continued,
            "results": (*sample.results, overlap),
        }
        sample = sample.model_copy(update=found)
        if not before and session.seconds_left() < time.monotonic() - began:
            break
    return sample.model_copy(update={"timings": timings})


def _sized(session: Session, before: LongSample | None) -> LongSample:
    """As the baseline's, unless the user has shortened the context or others need the cache."""
    client, metrics = session.client, session.first_metrics
    capacity = metrics.capacity_tokens or metrics.capacity_in_blocks or math.inf
    if before:
        too_long = before.prompt_tokens + before.new_tokens + 16 > client.max_length
        shortened = too_long and session.scope.may_have_set("max-model-len")
        crowds = before.prompt_tokens > _CACHE_BESIDE_OTHERS * capacity and session.must_make_room
        if not (shortened or crowds):
            return LongSample(characters=before.characters, new_tokens=before.new_tokens)
    new_tokens = within(1 / session.pace.step, 12, min(64, client.max_length // 8))
    tokens = min(
        _LONG_PROMPT,
        0.97 * (client.max_length - new_tokens) - 32,
        capacity * (_CACHE_BESIDE_OTHERS if session.has_other_clients else 0.9),
        # Attention costs more in a long prompt, and without a cache it is read three times.
        session.seconds_left() / session.pace.prefill / (4.5 if metrics.caching_is_off else 1.5),
    )
    density = len(texts.PASSAGE) / len(session.filler)
    return LongSample(characters=max(int(tokens * density) - 160, 0), new_tokens=new_tokens)


def _long_prompts(characters: int) -> tuple[str, str]:
    start = texts.with_password(characters)
    return start + texts.REMINDER, start + texts.PASSAGE[:_CUE]


def judge_long(scope: Scope, after: LongSample, before: LongSample | None) -> Iterator[Verdict]:
    alike = before if before and before.characters == after.characters else None
    yield _judge_recall(after, alike)
    yield from judge_results(after.results, before.results if before else ())
    yield from speed.judge_timings(scope, after.timings, alike.timings if alike else {})


def _judge_recall(after: LongSample, before: LongSample | None) -> Verdict:
    where = f"after a prompt of {after.prompt_tokens:,} tokens"
    pairs = (
        (after.recalled, before.recalled if before else None, texts.SECRET),
        (after.continued, before.continued if before else None, texts.PASSAGE[_CUE:]),
    )
    for now, then, right in pairs:
        if now and then and (fault := now.strays_from(then, right)):
            return regressed(LONG_CONTEXT, f"{where}, {fault}")
    if any(now and now.text.startswith(right[:8]) for now, _, right in pairs):
        return passed(LONG_CONTEXT, f"it answers rightly {where}")
    if before:
        return passed(LONG_CONTEXT, f"it answers as before {where}")
    return skipped(LONG_CONTEXT, f"not shown by this server: it recalls nothing {where}")


# Endurance


class EnduranceSample(Record):
    answer_tokens: int
    results: tuple[Result, ...]
    width: int


def measure_endurance(session: Session, before: EnduranceSample | None) -> EnduranceSample:
    client, first = session.client, session.first_answer
    affordable = within(0.75 * session.seconds_left() / session.pace.step, 32, _LONG_ANSWER)
    longest = client.max_length - min(160, client.max_length // 2)
    length = min(before.answer_tokens if before else affordable, longest)
    if not session.scope.has("output.long_answer"):  # it may be what kills this server
        length = 32
    width = session.width_like(before.width) if before else session.width

    def batch(size: int) -> list[Request]:
        """As long as it takes to reach the tokens in all. Each of them slows the long answer."""
        tokens = within((_TOKENS_IN_ALL - client.written) / size + 1, 12, length // 2)
        return [greedy(texts.PATTERN, tokens, logprobs=2) for _ in range(size)]

    for_again = min(2 * first.reply.seconds, session.seconds_left() / 3)
    requests = [greedy(texts.PATTERN, length), *batch(max(width - 1, 1))]
    written = client.written
    with client.until(client.deadline - for_again):
        long, *others = client.replay(requests, width).answers
        with suppress(OutOfTime):
            while written < client.written < _TOKENS_IN_ALL and session.seconds_left() > 0:
                written = client.written
                others += client.replay(batch(width), width).answers
    in_time = [each for each in others if not isinstance(each.failure, OutOfTime)]
    again = client.replay([steady()]).answers
    results = (
        *_judge_long_answer(long, length),
        _as_alone("output.together", "a full batch", first, in_time or others),
        _as_alone("output.again", "the first request, sent again at the end", first, again),
    )
    return EnduranceSample(answer_tokens=length, results=results, width=width)


def _judge_long_answer(long: Answer, length: int) -> Iterator[Result]:
    def cut_short(answer: Answer) -> str | None:
        complete = answer.new_tokens >= length
        return None if complete else f"it ends after {answer.new_tokens:,} of {length:,} tokens"

    def decayed(answer: Answer) -> str | None:
        tail = answer.text[-40:]
        sound = not _is_degenerate(tail) and tail in answer.text[: len(answer.text) // 2]
        return None if sound else f"it leaves its pattern, and ends in {quoted(tail)}"

    for case in (
        Case("a long answer's stream", (), lambda _: None, certain=True),
        Case("a long answer", (), cut_short),
        Case("a long answer's end", (), decayed),
    ):
        yield result_of("output.long_answer", case, [long])


def judge_endurance(
    scope: Scope, after: EnduranceSample, before: EnduranceSample | None
) -> Iterator[Verdict]:
    return judge_results(after.results, before.results if before else ())
