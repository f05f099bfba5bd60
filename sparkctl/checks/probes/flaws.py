"""What can be wrong with an answer to any request, without knowing the right answer."""

import json
from collections.abc import Callable

from sparkctl.checks.answers import FOR_A_CALL, Answer, Json

_SCHEMA_FIELDS = (
    ("response_format", "json_schema", "schema"),
    ("structured_outputs", "json"),
    ("text", "format", "schema"),
    ("output_config", "format", "schema"),
)
_FORMAT_FIELDS = (("response_format", "type"), ("text", "format", "type"))


def _at(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _tools(body: Json) -> dict[str, object]:
    """Each one's schema, by its name."""
    offered = body["tools"] if isinstance(body.get("tools"), list) else []
    functions = [_at(tool, "function") or tool for tool in offered]
    return {
        str(name): _at(each, "parameters") or _at(each, "input_schema")
        for each in functions
        if (name := _at(each, "name"))
    }


def _tries_a_tool(body: Json, answer: Answer) -> bool:
    """A call that came back as text counts, so that a release may mend the parser."""
    return bool(answer.tool_calls) or any(name in answer.text for name in _tools(body))


def _is_invalid(body: Json, answer: Answer) -> bool:
    """Whether a tool's arguments or a JSON answer can't be read, or lack a required key."""
    if answer.tool_calls:
        tools = _tools(body)
        return not all(
            call.name in tools and _fits(call.arguments or "{}", tools[call.name])
            for call in answer.tool_calls.values()
        )
    schema = next(filter(None, (_at(body, *keys) for keys in _SCHEMA_FIELDS)), None)
    wants_json = (
        schema
        or _at(body, "structured_outputs", "json_object")
        or any(_at(body, *keys) in ("json_object", "json_schema") for keys in _FORMAT_FIELDS)
    )
    return bool(wants_json) and not _fits(answer.text, schema)


def _fits(text: str, schema: object) -> bool:
    try:
        value = json.loads(text)
    except ValueError:
        return False
    required = _at(schema, "required")
    if not (required and isinstance(required, list)):
        return True
    return isinstance(value, dict) and all(key in value for key in map(str, required))


FLAWS: dict[str, Callable[[Json, Answer], bool]] = {
    "get an empty answer": lambda _, answer: not (answer.text.strip() or answer.tool_calls),
    "call no tool": lambda body, answer: bool(body.get("tools")) and not answer.tool_calls,
    "call a tool": _tries_a_tool,
    "end a tool call as if it were an answer": lambda _, answer: (
        bool(answer.tool_calls) and answer.ended and answer.finish != FOR_A_CALL
    ),
    "get invalid JSON": _is_invalid,
    "run into their token limit": lambda _, answer: not answer.ended,
    "end before their token limit": lambda _, answer: answer.ended,
}
"""Only a change counts: a request that called no tool before need not call one now."""
