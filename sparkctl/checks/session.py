"""What the probes share while they measure one server."""

import itertools
import secrets
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from sparkctl.checks.answers import COMPLETIONS, Answer
from sparkctl.checks.client import GREEDY, STREAMED, Client, Request
from sparkctl.checks.config import ChecksConfig
from sparkctl.checks.probes import texts
from sparkctl.checks.prometheus import Metrics, glance_at_metrics
from sparkctl.checks.verdict import check_of
from sparkctl.checks.workload import Workload

_LIGHT_PROBES = {
    "prefix_cache",
    *(f"output.{name}" for name in ("sense", "loss", "decoding", "recall", "sampling", "prompts")),
    *(f"output.{name}" for name in ("end_token", "stop", "stream", "chat", "tools")),
    *(f"performance.{name}" for name in ("capacity", "first_token", "decode")),
    *("logs", "metrics", "commands"),
}
_LAGGING_TOKENS = 4
_FIRST_WIDTH = 4
_WIDEST_BESIDE_OTHERS = 8


@dataclass(frozen=True)
class Scope:
    """Which probes run, and what their verdicts must allow for."""

    config: ChecksConfig
    workload: Workload | None = None
    only: Collection[str] = ()
    light: bool = False
    changed: Collection[str] = ()
    """The keys of the release that differ from the baseline's."""
    stored: bool = False
    """The baseline is from another day."""
    in_service: bool = False
    """Nobody has sent the clients away, so room for them comes before a comparison."""

    def has(self, probe: str) -> bool:
        chosen = not self.only or probe in self.only or check_of(probe) in self.only
        affordable = not self.light or probe in _LIGHT_PROBES
        possible = self.workload is not None or not probe.endswith(".workload")
        return self.config.runs(probe) and chosen and affordable and possible

    def may_have_set(self, flag: str) -> bool:
        """Whether the user may have changed that flag of vLLM's on purpose."""
        return f"args.{flag}" in self.changed or "service" in self.changed


@dataclass(frozen=True)
class Pace:
    """A rough idea of a server's speed, by which the probes are sized."""

    prefill: float
    """Seconds for each token of a prompt."""
    step: float
    """Seconds for each token of an answer."""


@dataclass
class Session:
    client: Client
    scope: Scope
    aim: float = 0
    """When the stage that is being measured should end, on the monotonic clock."""
    _first: tuple[Metrics, int] = field(init=False)

    def __post_init__(self) -> None:
        self._first = glance_at_metrics(self.client.server), self.client.read

    @property
    def config(self) -> ChecksConfig:
        return self.scope.config

    @property
    def first_metrics(self) -> Metrics:
        return self._first[0]

    def seconds_left(self) -> float:
        return self.aim - time.monotonic()

    @cached_property
    def has_other_clients(self) -> bool:
        """Whether the server has read more than it was sent, or has never been idle."""
        first, read_by_then = self._first
        self.client.server.sleep(min(2 * self.pace.step, 1))  # the counters lag by a step
        now = glance_at_metrics(self.client.server)
        read = now.growth(first, "vllm:prompt_tokens_total") or 0
        in_flight = min(each.total("vllm:num_requests_running") or 0 for each in (first, now))
        return read > self.client.read - read_by_then + _LAGGING_TOKENS or in_flight > 0

    @property
    def must_make_room(self) -> bool:
        """Whether the baseline's sizes may be too much for the server's clients."""
        return self.scope.in_service and self.has_other_clients

    def width_like(self, before: int) -> int:
        return min(before, self.width) if self.must_make_room else before

    @cached_property
    def may_sample(self) -> bool:
        # vLLM's CPU backend checks drafts against an uninitialized top_k, which kills the engine.
        risky = self.first_metrics.has_drafter and self.client.has_logged(r"\bdevice_config=cpu\b")
        return self.config.output.sampling and not risky

    @cached_property
    def filler(self) -> list[int]:
        return texts.passage_tokens(self.client)

    def timed(
        self, prompt_tokens: int, new_tokens: int, variant: int = 0, *, greedy: bool = True
    ) -> Request:
        """A request of a fixed size that misses the cache. Each variant has another text."""
        start = 29 * variant % len(self.filler)
        prompt = [*itertools.islice(itertools.cycle(self.filler), start, start + prompt_tokens)]
        if self.client.task != "generate":
            request = self.client.prefill(prompt)
            return Request(request.path, {**request.body, "cache_salt": fresh_salt()})
        body = {"prompt": prompt, "max_tokens": new_tokens, "ignore_eos": True, **STREAMED}
        return Request(
            COMPLETIONS, {**body, **(GREEDY if greedy else {}), "cache_salt": fresh_salt()}
        )

    @cached_property
    def first_answer(self) -> Answer:
        """To `steady`, before any load. Later answers to it are held to this one."""
        request = steady()
        return self.client.send(request.path, request.body)

    @cached_property
    def pace(self) -> Pace:
        """The first of the two requests pays for whatever the server does only once."""
        length = min(256, self.client.max_length // 2)
        requests = [self.timed(min(length, 16), 2), self.timed(length, 8)]
        answer = self.client.replay(requests).require().answers[-1]
        whole = answer.reply.seconds
        first = answer.arrivals[0][0] if answer.arrivals else whole
        step = (whole - first) / max(answer.new_tokens - 1, 1)
        return Pace(max(first - step, first / 4, 1e-6) / length, max(step, 1e-6))

    @cached_property
    def width(self) -> int:
        """How many requests to send at once: all that the server takes, less room for others."""
        if self.scope.light:
            return min(2, self.config.concurrency)
        shared = self.has_other_clients
        most = min(self.config.concurrency, _WIDEST_BESIDE_OTHERS if shared else 1024)
        taken = tried = min(_FIRST_WIDTH, most)
        while self.client.task == "generate":
            length = within(0.3 / self.pace.step, 6, min(128, self.client.max_length // 2))
            requests = [self.timed(8, length, variant) for variant in range(tried)]
            together = most_at_once(self.client.replay(requests, tried).answers)
            # One at a time is also how a server looks whose streams are buffered.
            taken = max(together, tried // 2) if together > 1 else taken
            if together < tried or tried == most:
                break
            tried = min(2 * tried, most)
        return taken - max(taken // 4, taken > 2) if shared else taken


def greedy(prompt: str, max_tokens: int, delay: float = 0, **more: object) -> Request:
    body = {"prompt": prompt, "max_tokens": max_tokens, "ignore_eos": True, **GREEDY, **STREAMED}
    return Request(COMPLETIONS, {**body, "cache_salt": fresh_salt(), **more}, delay)


def steady(delay: float = 0) -> Request:
    """Has the model go on with a pattern, where it is sure of every token."""
    return greedy(texts.PATTERN, 12, delay, logprobs=2)


def most_at_once(answers: Sequence[Answer]) -> int:
    """The most streams that were being decoded at one moment."""
    spans = [
        (each.reply.began + each.arrivals[0][0], each.reply.began + each.arrivals[-1][0])
        for each in answers
        if each.arrivals
    ]
    middles = [(start + end) / 2 for start, end in spans]
    return max((sum(start <= at <= end for start, end in spans) for at in middles), default=0)


def within(wanted: float, least: int, most: int) -> int:
    return int(min(max(wanted, least), most))


def fresh_salt() -> str:
    """As `cache_salt`, it keeps a request from hitting what any other has left in the cache."""
    return secrets.token_hex(16)
