"""`output`: the model still makes sense, and is no worse than it was.

Each sample goes through a path that a patch can break on its own. Texts are never required to be
equal, since a new kernel may turn any near tie.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean, stdev
from typing import TypeVar

from pydantic import Field

from sparkctl.checks.answers import CHAT
from sparkctl.checks.client import Client
from sparkctl.checks.config import OutputConfig
from sparkctl.checks.failures import ProbeFailed
from sparkctl.checks.probes import texts
from sparkctl.checks.probes.prefix_cache import usual_length
from sparkctl.checks.replies import Choice
from sparkctl.checks.session import Scope, Session, fresh_salt
from sparkctl.checks.verdict import (
    AS_BEFORE,
    Record,
    Row,
    Verdict,
    failed,
    one_line,
    passed,
    regressed,
    skipped,
)

T = TypeVar("T")
PROBES = SENSE, LOSS, DECODING, RECALL, SAMPLING, END_TOKEN = (
    "output.sense",
    "output.loss",
    "output.decoding",
    "output.recall",
    "output.sampling",
    "output.end_token",
)
SURE_MARGIN = 1.5
"""A token's lead, in nats, that no rounding difference overturns."""
_NEW_TOKENS = 12
_CHAT_TOKENS = 16
# In nats a token. A sound model of 135M scores the passage at 2.1, and a garbled one at 6.
_NONSENSE_LOSS = 4.5
_ABSOLUTE_GAP = 0.5
_RELATIVE_GAP = 0.15
_INHERITED_DROP = 0.5
_TOP_K = 3
_TOP_P = 0.2
_HEAT = 2.0
# Logprobs this close may be ties that a kernel breaks either way.
_TIE = 0.1


class Continuation(Record):
    """A greedy answer, decoded in a batch."""

    prompt: str
    text: str
    prompt_tokens: tuple[int, ...] = ()
    tokens: tuple[int, ...] = ()
    logprobs: tuple[float, ...] = ()


class Scores(Record):
    """The logprobs that one prefill gives to some tokens, and to the likeliest in their places."""

    given: tuple[float, ...]
    best: tuple[float, ...]


class Recollection(Record):
    right: bool
    margin: float
    """The least lead of a chosen token over the runner-up, in nats."""


class Recall(Record):
    """A password from the start of a long prompt, asked for at its end."""

    length: int
    cold: Recollection
    cached: Recollection


class Draws(Record):
    """Sampled tokens, held to the logprobs that came with them."""

    count: int = 0
    outside: int = 0
    """Tokens that top_k or top_p should have ruled out."""
    greedy_logprob: float | None = None
    """If every token was the likeliest one, the log of the chance of that."""


class Chat(Record):
    text: str
    tokens: tuple[int, ...] = ()
    end_token: int | None = None
    """None when the answer was cut off."""


class OutputSample(Record):
    """A part is None where the server does not offer it."""

    continuations: tuple[Continuation, ...]
    passage: tuple[float, ...] | None = None
    """The logprob of each token of a fixed text."""
    own_scores: Scores | None = None
    inherited_scores: Scores | None = None
    """Of the baseline's continuations."""
    recall: Recall | None = None
    draws: Draws | None = None
    chat: Chat | None = None
    dummy_weights: bool = False
    refusals: dict[str, str] = Field(default_factory=dict)
    """By probe, what the server said to the requests that it does not take."""

    @property
    def known_answers(self) -> int:
        answers = [(texts.KNOWN_ANSWERS.get(c.prompt), c.text) for c in self.continuations]
        words = self.chat.text.split() if self.chat else []
        # A broken model can hit the topic by echoing a word of the question over and over.
        if 2 * len(set(words)) > len(words):
            answers.append((texts.QUESTION_TOPIC, " ".join(words)))
        return sum(bool(pattern and re.search(pattern, text)) for pattern, text in answers)


def measure(session: Session, before: OutputSample | None) -> OutputSample:
    client, refusals = session.client, {}

    def offered(probe: str, part: Callable[[], T]) -> T | None:
        try:
            return part()
        except ProbeFailed as failure:
            if not failure.unsupported:
                raise
            refusals[probe] = str(failure)
            return None

    def if_wanted(probe: str, part: Callable[[], T]) -> T | None:
        return offered(probe, part) if session.scope.has(probe) else None

    continuations = offered(DECODING, lambda: _continue(client, logprobs=1)) or _continue(client)
    own = inherited = offered(DECODING, lambda: _score_continuations(client, continuations))
    if before is None:
        inherited = None
    elif [c.tokens for c in before.continuations] != [c.tokens for c in continuations]:
        inherited = if_wanted(LOSS, lambda: _score_continuations(client, before.continuations))
    sample = OutputSample(
        continuations=continuations,
        passage=offered(LOSS, lambda: _score_passage(client)),
        own_scores=own,
        inherited_scores=inherited,
        recall=if_wanted(RECALL, lambda: _recall(client)),
        draws=if_wanted(SAMPLING, lambda: _draw(client)) if session.may_sample else Draws(),
        chat=offered(END_TOKEN, lambda: _chat(client)),
        refusals=refusals,
    )
    if sample.known_answers:
        return sample
    return sample.model_copy(update={"dummy_weights": has_dummy_weights(client)})


def has_dummy_weights(client: Client) -> bool:
    return client.has_logged(r"load_format\W+(?:LoadFormat\.)?(?:dummy|DUMMY)")


def _continue(client: Client, **options: object) -> tuple[Continuation, ...]:
    prompts = [*texts.KNOWN_ANSWERS, *texts.OPENINGS[:2]]
    choices = client.complete(prompts, max_tokens=_NEW_TOKENS, return_token_ids=True, **options)
    return tuple(
        Continuation(
            prompt=prompt,
            text=choice.text,
            prompt_tokens=tuple(choice.prompt_token_ids or ()),
            tokens=tuple(choice.token_ids or ()),
            logprobs=_rounded(choice.logprobs.token_logprobs if choice.logprobs else ()),
        )
        for prompt, choice in zip(prompts, choices, strict=True)
    )


def _score_passage(client: Client) -> tuple[float, ...] | None:
    # Scoring holds a row of logits for every token at once, so the text is short.
    [choice] = client.complete(
        [texts.PASSAGE], max_tokens=1, prompt_logprobs=1, return_token_ids=True
    )
    scores = _scores([(choice, (choice.prompt_token_ids or [])[1:])])
    return scores.given if scores else None


def _score_continuations(client: Client, continuations: Sequence[Continuation]) -> Scores | None:
    if not all(each.tokens and each.prompt_tokens for each in continuations):
        return None
    prompts = [each.prompt_tokens + each.tokens for each in continuations]
    choices = client.complete(prompts, max_tokens=1, prompt_logprobs=1)
    return _scores([(c, each.tokens) for c, each in zip(choices, continuations, strict=True)])


def _scores(scored: Sequence[tuple[Choice, Sequence[int]]]) -> Scores | None:
    """The scores of the tokens with which each prompt ends."""
    given, best = [], []
    for choice, tokens in scored:
        if not tokens or len(choice.prompt_logprobs or ()) < len(tokens):
            return None
        for token, row in zip(tokens, (choice.prompt_logprobs or [])[-len(tokens) :], strict=True):
            if not row or token not in row:
                return None
            given.append(row[token].logprob)
            best.append(max(score.logprob for score in row.values()))
    # With --logprobs-mode raw_logits, these are no probabilities.
    return Scores(given=_rounded(given), best=_rounded(best)) if max(best) < 0.01 else None


def _recall(client: Client) -> Recall | None:
    metrics = client.metrics()
    length = min(usual_length(metrics.block_size), client.max_length - 160)
    if length <= 0:
        return None
    characters = int(length / len(texts.passage_tokens(client)) * len(texts.PASSAGE))
    prompt, salt = texts.with_password(characters) + texts.REMINDER, fresh_salt()

    def recollect(max_tokens: int) -> Recollection:
        [choice] = client.complete([prompt], max_tokens=max_tokens, logprobs=2, cache_salt=salt)
        rows = choice.logprobs.top_logprobs if choice.logprobs else []
        ranked = [sorted(row.values(), reverse=True) for row in rows if len(row) > 1]
        return Recollection(
            right=bool(choice.text.strip()) and texts.SECRET.startswith(choice.text),
            margin=round(min((first - second for first, second, *_ in ranked), default=0), 3),
        )

    cold = recollect(5)
    if not cold.right or metrics.caching_is_off:
        return Recall(length=length, cold=cold, cached=cold)
    if metrics.has_drafter:
        recollect(1)  # Its hits may begin only with the third request.
    return Recall(length=length, cold=cold, cached=recollect(5))


def _draw(client: Client) -> Draws:
    by_rank = _draws(client, max_tokens=8, temperature=_HEAT, top_k=_TOP_K, top_p=1)
    by_mass = _draws(client, max_tokens=8, temperature=1, top_k=0, top_p=_TOP_P)
    outside = sum(len(_better(chosen, top)) >= _TOP_K for chosen, top in by_rank)
    outside += sum(
        sum(map(math.exp, _better(chosen, top))) > _TOP_P + 0.05
        for chosen, top in by_mass
        if top[0] <= 0
    )
    greedy_logprob = None
    if all(chosen >= top[0] for chosen, top in by_rank):
        greedy_logprob = -sum(
            math.log(sum(math.exp((other - top[0]) / _HEAT) for other in top[:_TOP_K]))
            for _, top in by_rank
        )
    return Draws(count=len(by_rank) + len(by_mass), outside=outside, greedy_logprob=greedy_logprob)


def _draws(client: Client, **options: object) -> list[tuple[float, list[float]]]:
    """Each sampled token's logprob, with the best ones in its place in falling order."""
    choices = client.complete(
        texts.OPENINGS,
        logprobs=5,
        min_p=0,
        ignore_eos=True,
        return_tokens_as_token_ids=True,
        **options,
    )
    return [
        (chosen, sorted(top.values(), reverse=True))
        for choice in choices
        if choice.logprobs
        for chosen, top in zip(
            choice.logprobs.token_logprobs, choice.logprobs.top_logprobs, strict=False
        )
        if top
    ]


def _better(chosen: float, top: list[float]) -> list[float]:
    return [other for other in top if other > chosen + _TIE]


def _chat(client: Client) -> Chat:
    messages = [{"role": "user", "content": texts.QUESTION}]
    options = {"max_tokens": _CHAT_TOKENS, "temperature": 0, "return_token_ids": True}
    answer = client.send(CHAT, {"messages": messages, **options})
    tokens = tuple(answer.token_ids)
    end_token = tokens[-1] if answer.ended and tokens and tokens[-1] not in tokens[:-1] else None
    return Chat(text=answer.reasoning + answer.text, tokens=tokens, end_token=end_token)


def _rounded(values: Sequence[float]) -> tuple[float, ...]:
    # One impossible token, which vLLM scores as -9999, must not outweigh all the others.
    return tuple(round(max(value, -30), 3) for value in values)


def judge(scope: Scope, after: OutputSample, before: OutputSample | None) -> Iterator[Verdict]:
    faults = dict(_faults(after))
    old_faults = dict(_faults(before)) if before else {}
    new = [(probe, fault) for probe, fault in faults.items() if not _is_old(probe, after, before)]
    if before and SENSE in old_faults:
        # What a broken model says is chaotic, and no standard for anything.
        new = [] if SENSE in faults else new
    elif before and SENSE not in faults:
        # A faulty sampler has no say in greedy answers.
        trusted = not old_faults.keys() & {DECODING, RECALL}
        new += _regressions(scope.config.output, after, before, trusted=trusted)
    for probe, finding in _findings(after, before).items():
        if problems := [problem for name, problem in new if name == probe]:
            verdict = regressed(probe, "; ".join(problems))
        elif probe in faults:
            verdict = failed(probe, faults[probe]).excused(AS_BEFORE)
        elif finding and SENSE not in faults:
            verdict = passed(probe, finding)
        else:
            verdict = skipped(probe, after.refusals.get(probe, "not shown by this server"))
        yield _shown(verdict, after, before)


def _findings(after: OutputSample, before: OutputSample | None) -> dict[str, str | None]:
    """What each probe saw, if it saw anything."""
    loss, gap, recall, draws = _loss(after), _decode_gap(after), after.recall, after.draws
    sense = "dummy weights" if after.dummy_weights else "makes sense"
    if before:
        pairs = list(zip(after.continuations, before.continuations, strict=False))
        same = sum(new.text == old.text for new, old in pairs)
        sense += f", {same} of {len(pairs)} greedy answers unchanged"
    return {
        SENSE: sense,
        LOSS: None if loss is None else f"{loss:.2f} nats a token on a fixed text",
        DECODING: None if gap is None else f"within {gap:.2f} nats a token of a prefill",
        RECALL: f"over {recall.length:,} tokens" if recall and recall.cold.right else None,
        SAMPLING: f"{draws.count} tokens keep to top_k and top_p"
        if draws and draws.count
        else None,
        END_TOKEN: "a chat ends at it" if after.chat and after.chat.end_token is not None else None,
    }


def _shown(verdict: Verdict, after: OutputSample, before: OutputSample | None) -> Verdict:
    loss, old_loss = _loss(after), _loss(before) if before else None
    if verdict.check == LOSS and loss is not None:
        row = Row(name="loss on a fixed text", before=old_loss, after=loss, unit="nats")
        return verdict.showing({"loss": loss, "baseline_loss": old_loss}, row)
    numbers: dict[str, dict[str, float | None]] = {
        SENSE: {"known_answers": after.known_answers},
        DECODING: {"decode_gap": _decode_gap(after)},
        SAMPLING: {
            "draws_outside": after.draws.outside if after.draws and after.draws.count else None
        },
    }
    return verdict.showing(numbers.get(verdict.check, {}))


def _decode_gap(sample: OutputSample) -> float | None:
    """How far decoding strays from a prefill of the same tokens, in nats a token."""
    decoded = [logprob for each in sample.continuations for logprob in each.logprobs]
    scores = sample.own_scores
    if scores is None:
        return None
    if len(decoded) != len(scores.given):
        decoded = list(scores.given)
    return fmean(
        max(abs(seen - given), best - given)
        for seen, given, best in zip(decoded, scores.given, scores.best, strict=True)
    )


def _loss(sample: OutputSample) -> float | None:
    return -fmean(sample.passage) if sample.passage else None


def _faults(sample: OutputSample) -> Iterator[tuple[str, str]]:
    """What is wrong by any standard, by probe."""
    loss, gap, draws = _loss(sample), _decode_gap(sample), sample.draws
    # Some chat models score plain text badly, so a high loss alone proves nothing.
    if not sample.known_answers and not sample.dummy_weights and (loss or 99) > _NONSENSE_LOSS:
        first = sample.continuations[0]
        yield SENSE, f"nonsense: '{first.prompt}' goes on '{one_line(first.text, 60)}'"
        return
    if gap is not None and gap > _ABSOLUTE_GAP:
        yield DECODING, f"decoding strays from prefill by {gap:.2f} nats a token"
    if sample.recall and _forgot(sample.recall.cached, sample.recall.cold):
        yield RECALL, "a prompt is answered rightly when cold and wrongly from the prefix cache"
    if draws and draws.outside > 1:
        yield SAMPLING, f"{draws.outside} of {draws.count} sampled tokens break top_k or top_p"
    if draws and (draws.greedy_logprob or 0) < math.log(1e-6):
        yield SAMPLING, "sampling always picks the likeliest token"


def _is_old(probe: str, after: OutputSample, before: OutputSample | None) -> bool:
    """Whether the baseline had that fault too, and about as badly."""
    if before is None:
        return False
    gap, old_gap = _decode_gap(after), _decode_gap(before)
    if probe != DECODING or gap is None or old_gap is None:
        return probe in dict(_faults(before))
    # A gap that lies at the limit crosses it by chance.
    return gap <= _RELATIVE_GAP + (2 * old_gap if old_gap > _ABSOLUTE_GAP else old_gap)


def _regressions(
    config: OutputConfig, after: OutputSample, before: OutputSample, *, trusted: bool
) -> Iterator[tuple[str, str]]:
    if before.passage and not after.passage:
        yield LOSS, "the server no longer offers prompt logprobs"
    if before.draws and not after.draws:
        yield SAMPLING, "the server no longer offers sampling with logprobs"
    improved = after.known_answers > before.known_answers
    if after.passage and before.passage:
        if _surely_lower(after.passage, before.passage, config.max_loss_increase):
            yield (
                LOSS,
                f"the loss on a fixed text rose from {_loss(before):.2f} to {_loss(after):.2f}",
            )
        improved |= _surely_lower(before.passage, after.passage, config.max_loss_increase)
    gap, old_gap = _decode_gap(after), _decode_gap(before)
    if gap and old_gap is not None and _RELATIVE_GAP + 2 * old_gap < gap <= _ABSOLUTE_GAP:
        yield (
            DECODING,
            f"decoding strays from prefill by {gap:.2f} nats a token, up from {old_gap:.2f}",
        )
    now, then = after.recall, before.recall
    if now and then and now.length <= then.length and _forgot(now.cold, then.cold):
        yield RECALL, f"the model no longer recalls the start of a prompt of {now.length:,} tokens"
    # A release that mends the model is meant to change what it says.
    if trusted and not improved:
        yield from _changed_answers(after, before)
    if after.chat and before.chat and before.chat.end_token in after.chat.tokens[:-1]:
        yield END_TOKEN, "chat answers run on past the token that ended them"


def _changed_answers(after: OutputSample, before: OutputSample) -> Iterator[tuple[str, str]]:
    now, then = after.inherited_scores, before.own_scores
    if now and then and _surely_lower(now.given, then.given, _INHERITED_DROP):
        drop = fmean(then.given) - fmean(now.given)
        yield LOSS, f"the baseline's own answers became {drop:.2f} nats a token less likely"
    if before.known_answers > 1 and not after.known_answers:
        yield SENSE, "the model no longer knows the simplest answers"
    for new, old in zip(after.continuations, before.continuations, strict=False):
        if new.tokens and new.tokens == old.tokens and new.text != old.text:
            yield SENSE, f"the same tokens now read '{one_line(new.text, 40)}'"
            break


def _forgot(now: Recollection, then: Recollection) -> bool:
    return then.right and then.margin >= SURE_MARGIN and not now.right


def _surely_lower(new: Sequence[float], old: Sequence[float], tolerance: float) -> bool:
    """Whether logprobs fell by more than the tolerance, and by more than their scatter explains."""
    if len(new) != len(old):
        # The text was cut into other tokens, so only the totals compare.
        return (sum(old) - sum(new)) / len(old) > 2 * tolerance
    drops = [was - now for now, was in zip(new, old, strict=True)]
    error = stdev(drops) / math.sqrt(len(drops)) if len(drops) > 1 else math.inf
    return fmean(drops) > max(tolerance, 3 * error)
