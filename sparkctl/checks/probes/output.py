"""Samples what a model says, through each path that a patch can break on its own."""

import math
import re
import secrets
from collections.abc import Callable, Sequence
from typing import TypeVar

from sparkctl.checks.client import Client
from sparkctl.checks.failures import ProbeFailed
from sparkctl.checks.probes import texts
from sparkctl.checks.probes.prefix_cache import usual_length
from sparkctl.checks.probes.sampling import Draws, draw
from sparkctl.checks.replies import Choice
from sparkctl.checks.verdict import Record

T = TypeVar("T")
_NEW_TOKENS = 12
_CHAT_TOKENS = 16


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

    @property
    def known_answers(self) -> int:
        answers = [(texts.KNOWN_ANSWERS.get(c.prompt), c.text) for c in self.continuations]
        words = self.chat.text.split() if self.chat else []
        # A broken model can hit the topic by echoing a word of the question over and over.
        if 2 * len(set(words)) > len(words):
            answers.append((texts.QUESTION_TOPIC, " ".join(words)))
        return sum(bool(pattern and re.search(pattern, text)) for pattern, text in answers)


def measure(client: Client, before: OutputSample | None, *, sampling: bool) -> OutputSample:
    continuations = _offered(lambda: _continue(client, logprobs=1)) or _continue(client)
    own = inherited = _offered(lambda: _score_continuations(client, continuations))
    if before is None:
        inherited = None
    elif [c.tokens for c in before.continuations] != [c.tokens for c in continuations]:
        inherited = _offered(lambda: _score_continuations(client, before.continuations))
    sample = OutputSample(
        continuations=continuations,
        passage=_offered(lambda: _score_passage(client)),
        own_scores=own,
        inherited_scores=inherited,
        recall=_offered(lambda: _recall(client)),
        draws=_offered(lambda: draw(client)) if sampling else Draws(),
        chat=_offered(lambda: _chat(client)),
    )
    if sample.known_answers:
        return sample
    return sample.model_copy(update={"dummy_weights": has_dummy_weights(client)})


def has_dummy_weights(client: Client) -> bool:
    return client.has_logged(r"load_format\W+(?:LoadFormat\.)?(?:dummy|DUMMY)")


def _offered(part: Callable[[], T]) -> T | None:
    try:
        return part()
    except ProbeFailed as failure:
        if failure.unsupported:
            return None
        raise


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
    passages = length / len(texts.passage_tokens(client))
    filler = (texts.PASSAGE * math.ceil(passages))[: int(passages * len(texts.PASSAGE))]
    prompt = f"{texts.REMINDER}{texts.SECRET}.\n\n{filler.rpartition(' ')[0]}.\n\n{texts.REMINDER}"
    salt = secrets.token_hex(16)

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


def _chat(client: Client) -> Chat:
    choice = client.chat(texts.QUESTION, _CHAT_TOKENS)
    tokens = tuple(choice.token_ids or ())
    ended = choice.finish_reason == "stop" and tokens and tokens[-1] not in tokens[:-1]
    return Chat(text=choice.said, tokens=tokens, end_token=tokens[-1] if ended else None)


def _rounded(values: Sequence[float]) -> tuple[float, ...]:
    # One impossible token, which vLLM scores as -9999, must not outweigh all the others.
    return tuple(round(max(value, -30), 3) for value in values)
