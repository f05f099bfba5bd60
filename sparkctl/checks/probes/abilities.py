"""What a server can do, found out by trying.

To add an ability, write a function that yields its cases, list it in `ABILITIES`, and give it a
switch in `OutputConfig`.
"""

import base64
import json
import re
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from sparkctl.checks.answers import CHAT, COMPLETIONS, FOR_A_CALL, MESSAGES, RESPONSES, Answer, Json
from sparkctl.checks.client import GREEDY, STREAMED, Request
from sparkctl.checks.probes import texts
from sparkctl.checks.probes.cases import Case, Result, judge_results, quoted, result_of
from sparkctl.checks.session import Scope, Session, within
from sparkctl.checks.verdict import Record, Verdict

_BRIEF = 48
_LONGEST_THOUGHT = 2048
_ENDLESS_THOUGHT = 2000
_RAW_CALL = re.compile(r'"name":\s*"get_weather"|(?:<function=|name="|<tool_call>\s*)get_weather')
_MARKER = re.compile(r"<[|｜][^<>\s]{1,40}>|</s>|<(?:end_of_turn|eos|turn\|)>|\[/INST\]")  # noqa: RUF001
_THINK_TAG = re.compile(r"</?think>|\[/?THINK\]")
_QUESTIONS = (texts.QUESTION, "What is two plus two? Answer with one word.")
_ERRANDS = ("What is the weather in Paris? Use the tool.", "Get me the weather for the city Oslo.")
_TOOL = {"name": "get_weather", "description": "Get the current weather in a city."}
_PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_TOOLS = [{"type": "function", "function": {**_TOOL, "parameters": _PARAMETERS}}]
_SCHEMA = {
    "type": "object",
    "properties": {"pick": {"enum": ["north", "south"]}},
    "required": ["pick"],
    "additionalProperties": False,
}


class Traits(Record):
    """What a first look at the server shows. The new server is asked as the old one was."""

    max_tokens: int = _BRIEF
    """The room that an answer gets. A model that thinks needs much."""
    thinks: bool = False
    takes_tools: bool = False


class AbilitySample(Record):
    traits: Traits
    results: tuple[Result, ...]


class Asker:
    """Builds the requests."""

    def __init__(self, traits: Traits, continuation: str = "") -> None:
        self.traits = traits
        self.max_tokens = traits.max_tokens
        self.continuation = continuation
        """How the model goes on after `texts.PATTERN`."""

    @property
    def errands(self) -> Sequence[str]:
        """None where no parser would find a call: some routes would only ramble."""
        return _ERRANDS if self.traits.takes_tools else ()

    def completion(self, prompt: str = texts.PATTERN, /, **more: object) -> Request:
        return Request(COMPLETIONS, {"prompt": prompt, "max_tokens": 16, **GREEDY, **more})

    def chat(self, *turns: str | Json, **more: object) -> Request:
        body = {"messages": _messages(turns), "max_tokens": self.max_tokens, **GREEDY}
        return Request(CHAT, {**body, **more})

    def message(self, *turns: str | Json, **more: object) -> Request:
        body = {"messages": _messages(turns), "max_tokens": self.max_tokens, "temperature": 0}
        return Request(MESSAGES, {**body, **more})

    def response(self, text: str, **more: object) -> Request:
        body = {"input": text, "max_output_tokens": self.max_tokens, "temperature": 0}
        return Request(RESPONSES, {**body, "store": False, **more})


def _messages(turns: Sequence[str | Json]) -> list[Json]:
    return [_turn("user", turn) if isinstance(turn, str) else turn for turn in turns]


def _turn(role: str, content: object, **more: object) -> Json:
    return {"role": role, "content": content, **more}


def _thinking(on: bool) -> Json:
    return {"chat_template_kwargs": {"enable_thinking": on, "thinking": on}}


def chat(ask: Asker) -> Iterator[Case]:
    for question in _QUESTIONS:
        request = ask.chat(question)
        yield Case("a chat", [request], _no_answer)
        yield Case("a chat's end", [request], _no_end)
        yield Case("a chat's thinking", [request], _only_thinks, certain=True)
        yield Case("a chat's text", [request], _marker_in_text, certain=True)
    yield Case("a streamed chat", [ask.chat(texts.QUESTION, **STREAMED)], _no_answer)
    yield Case(
        "a streamed chat's text", [ask.chat(texts.QUESTION, **STREAMED)], _marker_in_text, True
    )


def _no_answer(answer: Answer) -> str | None:
    if answer.text.strip():
        return None
    return "the content is empty" + (", and all is in `reasoning`" if answer.reasoning else "")


def _no_end(answer: Answer) -> str | None:
    return None if answer.ended else f"the answer has not ended after {answer.new_tokens} tokens"


def _only_thinks(answer: Answer) -> str | None:
    if not answer.reasoning or answer.text.strip():
        return None
    if answer.ended:
        return _no_answer(answer)
    return _no_end(answer) if answer.new_tokens >= _ENDLESS_THOUGHT else None


def _marker_in_text(answer: Answer) -> str | None:
    found = _MARKER.search(answer.text)
    # A model without a chat's training may write one by itself, but won't end there.
    last = found and answer.ended and not _MARKER.sub("", answer.text[found.start() :]).strip()
    return f"the end marker {quoted(found[0])} is in the text" if found and last else None


def stop(ask: Asker) -> Iterator[Case]:
    word = ask.continuation[len(ask.continuation) // 2 :][:4]
    if not word:
        return

    def ignored(stop: str, answer: Answer) -> str | None:
        return f"the text runs through it: {quoted(answer.text)}" if stop in answer.text else None

    yield Case("a stop string", [ask.completion(stop=[word])], partial(ignored, word))
    request = ask.completion(stop=[word], **STREAMED)
    yield Case("a stop string in a stream", [request], partial(ignored, word))
    request = ask.chat(texts.QUESTION, stop=["ris"], max_tokens=_BRIEF)
    yield Case("a stop string in a chat", [request], partial(ignored, "ris"))


def stream(ask: Asker) -> Iterator[Case]:
    for label, request in (
        ("completion", ask.completion),
        ("chat", partial(ask.chat, texts.QUESTION)),
    ):
        pair = [request(return_token_ids=True), request(return_token_ids=True, **STREAMED)]
        yield Case(f"a streamed {label}", pair, partial(_stream_differs, by_tokens=True), True)
        yield Case(f"the text of a streamed {label}", pair, _stream_differs)


def _stream_differs(whole: Answer, streamed: Answer, *, by_tokens: bool = False) -> str | None:
    """Two greedy answers may part at a near tie, but the same tokens must read the same."""
    known = bool(whole.token_ids) and len(streamed.token_ids) == streamed.new_tokens
    comparable = whole.token_ids == streamed.token_ids if known else not by_tokens
    if not comparable or whole.text.split() == streamed.text.split():
        return None
    if whole.reasoning and not whole.ended:  # parsers differ on a thought that is cut off
        return None
    return f"it reads {quoted(streamed.text)}, and the whole answer {quoted(whole.text)}"


def unicode(ask: Asker) -> Iterator[Case]:
    def garbled(answer: Answer) -> str | None:
        return None if answer.text.startswith(" 世界 café") else f"it reads {quoted(answer.text)}"

    prompt = "hello 世界 café 🙂; " * 5 + "hello"
    yield Case("text beyond ASCII", [ask.completion(prompt)], garbled)
    yield Case("streamed text beyond ASCII", [ask.completion(prompt, **STREAMED)], garbled)


def history(ask: Asker) -> Iterator[Case]:
    """A part of a conversation reaches the model if the prompt grows with it."""

    def dropped(short: Answer, long: Answer) -> str | None:
        grown = long.prompt_tokens - short.prompt_tokens >= 5
        return None if grown else "it does not reach the model: the prompt is no longer for it"

    def thought(text: str) -> Json:
        return {"reasoning": text, "reasoning_content": text}

    def call(text: str) -> Json:
        function = {"name": _TOOL["name"], "arguments": json.dumps({"city": text})}
        return {"tool_calls": [{"id": "call00001", "type": "function", "function": function}]}

    def tool_use(
        reasoning: str = "Hm.", city: str = "Hm.", result: str = "Hm."
    ) -> list[str | Json]:
        asking = _turn("assistant", "", **thought(reasoning), **call(city))
        return ["Hi.", asking, _turn("tool", result, tool_call_id="call00001")]

    conversations: dict[str, Callable[[str], Sequence[str | Json]]] = {
        "a system prompt": lambda text: [_turn("system", text), "Hi."],
        "an earlier question": lambda text: [text, _turn("assistant", "Hm."), "Hi."],
        "an earlier answer": lambda text: ["Hm.", _turn("assistant", text), "Hi."],
        "an earlier turn's reasoning": lambda text: [
            "Hm.",
            _turn("assistant", "Hm.", **thought(text)),
            "Hi.",
        ],
        "the reasoning before a tool call": lambda text: tool_use(reasoning=text),
        "an earlier tool call": lambda text: tool_use(city=text),
        "a tool's result": lambda text: tool_use(result=text),
    }
    for label, turns in conversations.items():
        pair = [ask.chat(*turns(text), max_tokens=1) for text in ("Hm.", texts.PARAPHRASES[5])]
        yield Case(label, pair, dropped)


def schemas(ask: Asker) -> Iterator[Case]:
    """No question mentions JSON, so only a grammar that is enforced gets such an answer."""

    def invalid(answer: Answer) -> str | None:
        text = "".join(answer.text.split())
        # A grammar allows any amount of white space, in which a small model can lose itself.
        valid = any(
            text == each or (text and not answer.ended and each.startswith(text))
            for each in ('{"pick":"north"}', '{"pick":"south"}')
        )
        return None if valid else f"the answer does not keep to it: {quoted(answer.text)}"

    form = {"type": "json_schema", "json_schema": {"name": "pick", "schema": _SCHEMA}}
    for question in ("Is Oslo in the north or the south?", "North or south: which is warmer?"):
        request = partial(ask.chat, question, response_format=form)
        yield Case("a JSON schema", [request()], invalid)
        if ask.traits.thinks:
            yield Case("a JSON schema with thinking on", [request(**_thinking(True))], invalid)
    request = partial(ask.completion, "The way is", max_tokens=_BRIEF)
    yield Case("a JSON schema in a completion", [request(response_format=form)], invalid)


def _loaded(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return None


def tools(ask: Asker) -> Iterator[Case]:
    for errand in _ERRANDS:
        request = ask.chat(errand, tools=_TOOLS)
        yield Case("a tool call's markup", [request], _unparsed_call, certain=True)
        yield Case("a tool call", [request], _no_call)
        streamed = ask.chat(errand, tools=_TOOLS, **STREAMED)
        yield Case("a streamed tool call", [streamed], _no_call)
        yield Case("a tool call's finish reason", [request], _no_finish_for_call)
        yield Case("a streamed tool call's finish reason", [streamed], _no_finish_for_call)
    required = ask.chat(_ERRANDS[0], tools=_TOOLS, tool_choice="required")
    yield Case("a required tool call", [required], _no_call)


def _unparsed_call(answer: Answer) -> str | None:
    unparsed = answer.ended and not answer.tool_calls and _RAW_CALL.search(answer.text)
    return f"the call comes back as text: {quoted(answer.text)}" if unparsed else None


def _no_call(answer: Answer) -> str | None:
    if not answer.tool_calls:
        return f"no tool is called, and the text is {quoted(answer.text)}"
    for call in answer.tool_calls.values():
        arguments = _loaded(call.arguments)
        if call.name != _TOOL["name"]:
            return f"the tool's name is {quoted(call.name)}"
        if not (isinstance(arguments, dict) and isinstance(arguments.get("city"), str)):
            return f"the arguments are not valid: {quoted(call.arguments)}"
    return None


def _no_finish_for_call(answer: Answer) -> str | None:
    """An agent's loop ends at any other reason."""
    return None if answer.finish == FOR_A_CALL else f"it is {quoted(str(answer.finish))}"


def reasoning(ask: Asker) -> Iterator[Case]:
    def mixed(answer: Answer) -> str | None:
        if not answer.reasoning.strip() or _THINK_TAG.search(answer.text):
            return f"`reasoning` is not kept apart, and the content is {quoted(answer.text)}"
        return _no_answer(answer) if answer.ended else _no_end(answer)

    def cut_short(answer: Answer) -> str | None:
        return None if answer.reasoning.strip() else mixed(answer)

    def still_thinks(answer: Answer) -> str | None:
        thinks = answer.reasoning.strip() or _THINK_TAG.search(answer.text)
        return "it is off, and the model still thinks" if thinks else None

    if not ask.traits.thinks:
        yield Case("reasoning", [ask.chat(texts.QUESTION)], mixed)
        return
    for question in _QUESTIONS:
        thinking = partial(ask.chat, question, **_thinking(True))
        yield Case("reasoning", [thinking()], cut_short)
        yield Case("reasoning and its answer", [thinking()], mixed)
    yield Case(
        "streamed reasoning", [ask.chat(texts.QUESTION, **_thinking(True), **STREAMED)], mixed
    )
    unthinking = ask.chat(texts.QUESTION, **_thinking(False))
    yield Case("thinking turned off", [unthinking], _no_answer)
    yield Case("the switch for thinking", [unthinking], still_thinks)


def images(ask: Asker) -> Iterator[Case]:
    def unseen(colour: str, answer: Answer) -> str | None:
        seen = re.search(rf"(?i)\b{colour}\b", answer.text)
        return None if seen else f"it is called {quoted(answer.text)}"

    for colour, pixel in (("red", b"\xff\0\0"), ("blue", b"\0\0\xff")):
        picture = {"type": "image_url", "image_url": {"url": _picture(pixel)}}
        question = {"type": "text", "text": "What colour is this image? Answer with one word."}
        request = ask.chat(_turn("user", [picture, question]))
        yield Case(f"a {colour} image", [request], partial(unseen, colour))


def _picture(pixel: bytes, side: int = 64) -> str:
    """A square PNG of one colour, as a data URL."""
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0),
        b"IDAT" + zlib.compress((b"\0" + pixel * side) * side),
        b"IEND",
    )
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return (
        "data:image/png;base64,"
        + base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(framed)).decode()
    )


def messages(ask: Asker) -> Iterator[Case]:
    offered = [{**_TOOL, "input_schema": _PARAMETERS}]
    yield Case("/v1/messages", [ask.message(texts.QUESTION)], _no_answer)
    yield Case("/v1/messages, streamed", [ask.message(texts.QUESTION, stream=True)], _no_answer)
    for errand in ask.errands:
        request = partial(ask.message, errand, tools=offered)
        yield Case("a tool call on /v1/messages", [request()], _no_call)
        yield Case("a tool call's stop reason on /v1/messages", [request()], _no_finish_for_call)
        yield Case("a streamed tool call on /v1/messages", [request(stream=True)], _no_call)
        reminded = request(_turn("system", "Keep your answers short."))
        yield Case("a tool call on /v1/messages after a system message", [reminded], _no_call)


def responses(ask: Asker) -> Iterator[Case]:
    offered = [{"type": "function", **_TOOL, "parameters": _PARAMETERS}]
    yield Case("/v1/responses", [ask.response(texts.QUESTION)], _no_answer)
    yield Case("/v1/responses, streamed", [ask.response(texts.QUESTION, stream=True)], _no_answer)
    for errand in ask.errands:
        yield Case("a tool call on /v1/responses", [ask.response(errand, tools=offered)], _no_call)


ABILITIES = {
    f"output.{ability.__name__}": ability
    for ability in (
        stop,
        stream,
        chat,
        tools,
        schemas,
        reasoning,
        history,
        unicode,
        messages,
        responses,
        images,
    )
}
"""In the order in which they are tried, so that a short budget costs the last ones."""
OF_THE_SERVER = ("output.stop", "output.stream", "output.schemas")
"""These owe nothing to the model, so they are required of another model too."""


def measure(session: Session, before: AbilitySample | None) -> AbilitySample:
    """Cases that have a request in common share its answer."""
    ask = _first_look(session, before)
    cases = [
        (probe, case)
        for probe, ability in ABILITIES.items()
        if session.scope.has(probe)
        for case in ability(ask)
    ]
    requests = {repr(request): request for _, case in cases for request in case.requests}
    replayed = session.client.replay([*requests.values()], session.width).answers if cases else ()
    answers = dict(zip(requests, replayed, strict=True))
    results = (
        result_of(probe, case, [answers[repr(request)] for request in case.requests])
        for probe, case in cases
    )
    return AbilitySample(traits=ask.traits, results=tuple(results))


def _first_look(session: Session, before: AbilitySample | None) -> Asker:
    brief, old = Asker(Traits()), before.traits if before else Traits()
    requests = [
        brief.completion(),
        brief.chat(_ERRANDS[0], tools=_TOOLS, max_tokens=1),
        brief.chat(texts.QUESTION),
        brief.chat(texts.QUESTION, **_thinking(True)),
    ]
    continued, errand, *chats = session.client.replay(requests, session.width).answers
    thinks = old.thinks or any(chat.reasoning or _THINK_TAG.search(chat.text) for chat in chats)
    longest = min(_LONGEST_THOUGHT, session.client.max_length // 2)
    affordable = within(session.seconds_left() / session.pace.step / 2, _BRIEF, longest)
    room = affordable if thinks else _BRIEF
    if not (thinks or before) and chats[0].finish == "length":
        # A thought that no parser sets apart shows only by its length.
        patient = brief.chat(texts.QUESTION, max_tokens=min(affordable // 2, 512))
        room = affordable if session.client.replay([patient]).answers[0].ended else _BRIEF
    traits = Traits(
        # With room to spare, an answer that is only a little longer now still ends.
        max_tokens=min(max(room, old.max_tokens * 3 // 2 if before else 0), longest),
        thinks=thinks,
        takes_tools=old.takes_tools or not errand.failure,
    )
    return Asker(traits, continued.text)


def judge(scope: Scope, after: AbilitySample, before: AbilitySample | None) -> Iterator[Verdict]:
    return judge_results(after.results, before.results if before else ())
