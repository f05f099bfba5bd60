"""One form for what a server answers: whole or streamed, on any of its routes."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from sparkctl.agent.messages import HttpReply
from sparkctl.checks.failures import ProbeFailed, checked
from sparkctl.checks.verdict import one_line

COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"
MESSAGES = "/v1/messages"
RESPONSES = "/v1/responses"
EMBEDDINGS = "/v1/embeddings"
FOR_A_CALL = "tool_calls"

Json = dict[str, Any]


@dataclass
class ToolCall:
    name: str = ""
    arguments: str = ""


@dataclass
class Answer:
    reply: HttpReply
    failure: ProbeFailed | None = None
    text: str = ""
    """A completion's text or a message's content, and never its reasoning."""
    reasoning: str = ""
    tool_calls: dict[int, ToolCall] = field(default_factory=dict)
    finish: str | None = None
    """On every route, `length` where it was cut off, and `FOR_A_CALL` where a tool is awaited."""
    prompt_tokens: int = 0
    new_tokens: int = 0
    cached_tokens: int | None = None
    token_ids: list[int] = field(default_factory=list)
    leads: list[tuple[str, float | None]] = field(default_factory=list)
    """Where logprobs were asked for: each token, and its lead over the runner-up in nats."""
    arrivals: list[tuple[float, int]] = field(default_factory=list)
    """Of a stream: when each piece came, and how many tokens there were by then."""

    @property
    def ended(self) -> bool:
        """By itself, and not at its limit."""
        return self.finish not in (None, "length", "abort", "error")

    def require(self) -> "Answer":
        if self.failure:
            raise self.failure
        return self


def read_answer(path: str, reply: HttpReply) -> Answer:
    """Never raises: what went wrong is the answer's `failure`."""
    answer = Answer(reply)
    try:
        checked(path, reply)
        _read_body(path, answer)
    except ProbeFailed as failure:
        answer.failure = failure
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        answer.failure = ProbeFailed(
            f"{path} gave a malformed answer ({one_line(repr(error))})", 200
        )
    return answer


def _read_body(path: str, answer: Answer) -> None:
    add = _READERS.get(path, _add_choices)
    if not answer.reply.line_times:
        add(answer, json.loads(answer.reply.body))
        return
    for seconds, event in _events(answer.reply):
        if error := event.get("error"):
            raise ProbeFailed(f"a stream from {path} broke off: {one_line(str(error))}", 200)
        add(answer, event)
        if event.get("choices"):
            counted = answer.new_tokens if event.get("usage") else 0
            answer.arrivals.append((seconds, counted or len(answer.arrivals) + 1))
    if answer.finish is None and not answer.reply.body.rstrip().endswith(b"[DONE]"):
        raise ProbeFailed(f"a stream from {path} broke off", 200)


def _events(reply: HttpReply) -> Iterator[tuple[float, Json]]:
    lines = (line[5:].strip() for line in reply.body.split(b"\n") if line.startswith(b"data:"))
    for seconds, line in zip(reply.line_times, lines, strict=True):
        if line != b"[DONE]":
            yield seconds, json.loads(line)


def _add_choices(answer: Answer, document: Json) -> None:
    """OpenAI's completions and chats. An event has the shape of a whole answer."""
    if usage := document.get("usage"):
        answer.prompt_tokens = int(usage.get("prompt_tokens") or 0)
        answer.new_tokens = int(usage.get("completion_tokens") or 0)
        answer.cached_tokens = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    for choice in document.get("choices") or ():
        if choice.get("index"):
            continue
        answer.finish = choice.get("finish_reason") or answer.finish
        answer.token_ids += choice.get("token_ids") or ()
        answer.leads += _leads(choice.get("logprobs") or {})
        if "text" in choice:
            answer.text += choice["text"] or ""
        else:
            _add_message(answer, choice.get("message") or choice.get("delta") or {})


def _leads(logprobs: Json) -> Iterator[tuple[str, float | None]]:
    """Of a completion. A chat's logprobs have another shape, and no probe asks for them."""
    rows = logprobs.get("top_logprobs") or ()
    for token, row in zip(logprobs.get("tokens") or (), rows, strict=False):
        ranked = sorted((row or {}).values(), reverse=True)
        yield str(token), ranked[0] - ranked[1] if len(ranked) > 1 else None


def _add_message(answer: Answer, message: Json) -> None:
    answer.text += message.get("content") or ""
    answer.reasoning += message.get("reasoning") or message.get("reasoning_content") or ""
    for position, piece in enumerate(message.get("tool_calls") or ()):
        call = answer.tool_calls.setdefault(piece.get("index", position), ToolCall())
        function = piece.get("function") or {}
        call.name += function.get("name") or ""
        call.arguments += function.get("arguments") or ""


def _add_anthropic(answer: Answer, document: Json) -> None:
    """A whole message, or an event that starts one, starts a block, or adds to either."""
    message = document.get("message") or document
    delta = document.get("delta") or {}
    if usage := message.get("usage"):
        answer.prompt_tokens = int(usage.get("input_tokens") or answer.prompt_tokens)
        answer.new_tokens = int(usage.get("output_tokens") or 0)
    if reason := message.get("stop_reason") or delta.get("stop_reason"):
        answer.finish = {"max_tokens": "length", "tool_use": FOR_A_CALL}.get(reason, reason)
    blocks = [*enumerate(message.get("content") or ())]
    blocks.append((document.get("index", 0), document.get("content_block") or delta))
    for index, block in blocks:
        answer.text += block.get("text") or ""
        answer.reasoning += block.get("thinking") or ""
        if block.get("type") == "tool_use":
            given = json.dumps(block["input"]) if block.get("input") else ""
            answer.tool_calls[index] = ToolCall(block["name"], given)
        elif block.get("partial_json"):
            answer.tool_calls[index].arguments += block["partial_json"]


def _add_response(answer: Answer, document: Json) -> None:
    """A whole response, which the last event of a stream holds too."""
    response = document.get("response") or document
    if response.get("status") not in ("completed", "incomplete") or "output" not in response:
        return
    usage = response.get("usage") or {}
    answer.prompt_tokens = int(usage.get("input_tokens") or 0)
    answer.new_tokens = int(usage.get("output_tokens") or 0)
    for index, item in enumerate(response["output"]):
        text = "".join(part.get("text") or "" for part in item.get("content") or ())
        if item["type"] == "function_call":
            answer.tool_calls[index] = ToolCall(item["name"], item["arguments"])
        elif item["type"] == "reasoning":
            answer.reasoning += text
        else:
            answer.text += text
    reason = FOR_A_CALL if answer.tool_calls else "stop"
    answer.finish = reason if response["status"] == "completed" else "length"


_READERS: dict[str, Callable[[Answer, Json], None]] = {
    MESSAGES: _add_anthropic,
    RESPONSES: _add_response,
}
