"""vLLM's HTTP interface, as the checks use it. Every probe's requests go through `replay`."""

import json
import math
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeVar

from pydantic import ValidationError

from sparkctl.agent.messages import Call, Reading
from sparkctl.checks.answers import COMPLETIONS, EMBEDDINGS, Answer, read_answer
from sparkctl.checks.failures import OutOfTime, ProbeFailed, checked
from sparkctl.checks.prometheus import Metrics, read_metrics
from sparkctl.checks.replies import Choice, Completion, ModelCard, Models, Reply, Tokens
from sparkctl.checks.server import Server
from sparkctl.checks.verdict import one_line

R = TypeVar("R", bound=Reply)
Task = Literal["generate", "embed", "pool", "other"]
ROUTES: dict[Task, str] = {"generate": COMPLETIONS, "embed": EMBEDDINGS, "pool": "/pooling"}
GREEDY = {"temperature": 0, "repetition_penalty": 1}
"""Free of the model's own sampling defaults too."""
STREAMED = {
    "stream": True,
    "stream_options": {"include_usage": True, "continuous_usage_stats": True},
}


@dataclass(frozen=True)
class Request:
    path: str
    body: Mapping[str, object]
    delay: float = 0
    """It is sent no sooner than this many seconds into its replay."""


@dataclass(frozen=True)
class Batch:
    """The answers of one replay. The rest is known only if that was watched."""

    answers: Sequence[Answer]
    seconds: float
    reading: Reading

    @cached_property
    def metrics(self) -> tuple[Metrics, Metrics]:
        before, after = self.reading.metrics_before, self.reading.metrics_after
        return Metrics(before.decode(errors="replace")), Metrics(after.decode(errors="replace"))

    def growth(self, counter: str) -> float | None:
        before, after = self.metrics
        return after.growth(before, counter) if before.text else None

    def require(self) -> "Batch":
        failures = [answer.failure for answer in self.answers if answer.failure]
        if failures:
            raise min(failures, key=lambda failure: isinstance(failure, OutOfTime))
        return self


@dataclass
class Client:
    server: Server
    timeout: float
    model: ModelCard
    task: Task
    served: Collection[str] = ()
    """The names of the model and of its adapters."""
    deadline: float = math.inf
    """On the monotonic clock. Requests that run past it are cut off, with `OutOfTime`."""
    read: int = field(default=0, init=False)
    """The prompt tokens that this client has sent."""
    written: int = field(default=0, init=False)
    """The tokens that the server has generated for it."""
    troubled: bool = field(default=False, init=False)
    """A request got no answer or a server error, so the server may be dead."""

    @property
    def max_length(self) -> int:
        return self.model.max_model_len or 2048

    @contextmanager
    def until(self, deadline: float) -> Iterator[None]:
        """Has that deadline meanwhile."""
        former, self.deadline = self.deadline, deadline
        try:
            yield
        finally:
            self.deadline = former

    def replay(self, requests: Sequence[Request], width: int = 1, *, watch: bool = False) -> Batch:
        """Send the requests from the host, `width` at a time. A failure is part of its answer."""
        calls = [
            Call(each.path, json.dumps({"model": self.model.id, **each.body}).encode(), each.delay)
            for each in requests
        ]
        patience = self.timeout * math.ceil(len(calls) / width)
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise OutOfTime
        done = self.server.replay(calls, width=width, watch=watch, timeout=min(patience, left))
        answers = [*map(read_answer, (each.path for each in requests), done.replies)]
        for answer in answers:
            self.read += answer.prompt_tokens
            self.written += answer.new_tokens
            self.troubled |= bool(answer.failure and not answer.failure.unsupported)
            if answer.reply.late and left < patience:
                answer.failure = OutOfTime()
        return Batch(answers, done.seconds, done.reading)

    def send(self, path: str, body: Mapping[str, object]) -> Answer:
        return self.replay([Request(path, body)]).answers[0].require()

    def ask(self, path: str, shape: type[R], **body: object) -> R:
        return parsed(path, self.send(path, body).reply.body, shape)

    def complete(self, prompts: Sequence[object], **options: object) -> list[Choice]:
        """A request for each prompt, since vLLM's Rust front end takes no list of them."""
        requests = [Request(COMPLETIONS, {"prompt": each, **GREEDY, **options}) for each in prompts]
        answers = self.replay(requests, len(requests)).require().answers
        return [parsed(COMPLETIONS, each.reply.body, Completion).choices[0] for each in answers]

    def prefill(self, prompt: Sequence[int]) -> Request:
        """Has the model read the prompt, and do as little else as it can."""
        if self.task == "generate":
            return Request(COMPLETIONS, {"prompt": prompt, "max_tokens": 1})
        return Request(ROUTES[self.task], {"input": prompt})

    def tokenize(self, text: str) -> list[int]:
        body = {"model": self.model.id, "prompt": text, "add_special_tokens": False}
        reply = checked("/tokenize", self.server.http("/tokenize", body, timeout=self.timeout))
        return parsed("/tokenize", reply.body, Tokens).tokens

    def metrics(self) -> Metrics:
        return read_metrics(self.server)

    def has_logged(self, pattern: str) -> bool:
        return any(found.get(pattern) for found in self.server.search_log([pattern]).values())


def parsed(path: str, body: bytes, shape: type[R]) -> R:
    try:
        return shape.model_validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "body"
        message = f"{path} gave a malformed answer ({one_line(where)}: {first['msg']})"
        raise ProbeFailed(message, 200) from error


def read_models(server: Server, timeout: float) -> list[ModelCard]:
    """vLLM lists the base model before any adapters."""
    reply = checked("/v1/models", server.http("/v1/models", timeout=timeout))
    return parsed("/v1/models", reply.body, Models).data


def connect(server: Server, timeout: float) -> Client:
    """Find out what the server does by having it do so once."""
    models = read_models(server, timeout)
    model, served = models[0], [each.id for each in models]
    refusals = []
    for task, path in ROUTES.items():
        client = Client(server, timeout, model, task, served)
        try:
            if task == "generate":
                client.ask(path, Completion, prompt="Hello", max_tokens=2, ignore_eos=True)
            else:
                client.send(path, {"input": "Hello"})
        except ProbeFailed as failure:
            if not failure.unsupported:
                raise
            refusals.append(failure)
        else:
            return client
    for refusal in refusals:
        if refusal.status != 404:
            raise refusal
    return Client(server, timeout, model, "other")
