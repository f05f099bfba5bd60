"""vLLM's HTTP interface, as the checks use it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from pydantic import ValidationError

from sparkctl.agent.messages import HttpReply
from sparkctl.checks.failures import BUSY, ProbeFailed, checked
from sparkctl.checks.prometheus import Metrics, read_metrics
from sparkctl.checks.replies import Choice, Completion, Counted, ModelCard, Models, Reply, Tokens
from sparkctl.checks.server import Server
from sparkctl.checks.verdict import one_line

R = TypeVar("R", bound=Reply)
Task = Literal["generate", "embed", "pool", "other"]
ROUTES: dict[Task, str] = {
    "generate": "/v1/completions",
    "embed": "/v1/embeddings",
    "pool": "/pooling",
}
CHAT = "/v1/chat/completions"
_BUSY_PAUSES = (0.1, 0.2, 0.5, 1, 2, 4, 8)


def parsed(path: str, body: bytes, shape: type[R]) -> R:
    try:
        return shape.model_validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "body"
        message = f"{path} gave a malformed answer ({one_line(where)}: {first['msg']})"
        raise ProbeFailed(message, 200) from error


def read_model(server: Server, timeout: float) -> ModelCard:
    """The base model, which vLLM lists before any adapters."""
    reply = checked("/v1/models", server.http("/v1/models", timeout=timeout))
    return parsed("/v1/models", reply.body, Models).data[0]


@dataclass(frozen=True)
class Client:
    server: Server
    timeout: float
    model: ModelCard
    task: Task

    @property
    def max_length(self) -> int:
        return self.model.max_model_len or 2048

    def send(self, path: str, body: Mapping[str, object]) -> HttpReply:
        """A full queue is the other clients' doing, so a request that it turns away waits."""
        request = {"model": self.model.id, **body}
        for pause in (0, *_BUSY_PAUSES):
            self.server.sleep(pause)
            reply = self.server.http(path, request, timeout=self.timeout)
            if reply.status not in BUSY:
                break
        return checked(path, reply)

    def ask(self, path: str, shape: type[R], **body: object) -> R:
        return parsed(path, self.send(path, body).body, shape)

    def complete(self, prompts: Sequence[object], **options: object) -> list[Choice]:
        """One choice a prompt. Greedy, and free of the model's own sampling defaults."""
        plain = {"temperature": 0, "repetition_penalty": 1, **options}
        choices = self.ask(ROUTES["generate"], Completion, prompt=prompts, **plain).choices
        if len(choices) != len(prompts):
            raise ProbeFailed(f"{len(prompts)} prompts got {len(choices)} answers", 200)
        return choices

    def chat(self, text: str, max_tokens: int) -> Choice:
        messages = [{"role": "user", "content": text}]
        options = {"max_tokens": max_tokens, "temperature": 0, "return_token_ids": True}
        return self.ask(CHAT, Completion, messages=messages, **options).choices[0]

    def prefill(self, prompts: Sequence[Sequence[int]]) -> Counted:
        """Have the model read the prompts, and do as little else as it can."""
        if self.task == "generate":
            return self.ask(ROUTES[self.task], Counted, prompt=prompts, max_tokens=1)
        return self.ask(ROUTES[self.task], Counted, input=prompts)

    def tokenize(self, text: str) -> list[int]:
        return self.ask("/tokenize", Tokens, prompt=text, add_special_tokens=False).tokens

    def metrics(self) -> Metrics:
        return read_metrics(self.server)

    def has_logged(self, pattern: str) -> bool:
        return any(found.get(pattern) for found in self.server.search_log([pattern]).values())


def connect(server: Server, timeout: float) -> Client:
    """Find out what the server does by having it do so once."""
    model = read_model(server, timeout)
    refusals = []
    for task, path in ROUTES.items():
        client = Client(server, timeout, model, task)
        try:
            if task == "generate":
                client.ask(path, Completion, prompt="Hello", max_tokens=2, ignore_eos=True)
            else:
                client.ask(path, Counted, input="Hello")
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
