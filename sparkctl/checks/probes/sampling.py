"""Holds sampled tokens to the logprobs that came with them. Greedy requests skip this code."""

import math

from sparkctl.checks.client import Client
from sparkctl.checks.probes.texts import OPENINGS
from sparkctl.checks.verdict import Record

_TOP_K = 3
_TOP_P = 0.2
_HEAT = 2.0
# Logprobs this close may be ties that a kernel breaks either way.
_TIE = 0.1


class Draws(Record):
    count: int = 0
    outside: int = 0
    """Tokens that top_k or top_p should have ruled out."""
    greedy_logprob: float | None = None
    """If every token was the likeliest one, the log of the chance of that."""


def draw(client: Client) -> Draws:
    # vLLM's CPU backend checks drafts against an uninitialized top_k, which kills the engine.
    if client.metrics().has_drafter and client.has_logged(r"\bdevice_config=cpu\b"):
        return Draws()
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
        OPENINGS, logprobs=5, min_p=0, ignore_eos=True, return_tokens_as_token_ids=True, **options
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
