"""Turns pydantic's list of errors into the one that a person should mend first."""

import dataclasses
import json
import re
import types
from dataclasses import dataclass
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import pydantic
from pydantic_core import ErrorDetails

from sparkctl.documents.spelling import suggestion
from sparkctl.documents.values import Place
from sparkctl.errors import BadInput

KeyPath = tuple[str | int, ...]

_UNKNOWN_KEY = {"extra_forbidden", "unexpected_keyword_argument", "invalid_key"}
_EXPECTED = {
    "string_type": "text",
    **dict.fromkeys(("dict_type", "model_type", "dataclass_type"), "a mapping"),
    **dict.fromkeys(("list_type", "tuple_type", "set_type", "frozen_set_type"), "a list"),
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "a whole number"),
    **dict.fromkeys(("float_type", "float_parsing"), "a number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "true or false"),
}
_HINTS = {
    "a list": "Begin each entry with '- ', or write [one, two].",
    "a mapping": "Write 'key: value' lines, indented alike.",
}


@dataclass(frozen=True)
class _Mismatch:
    error: ErrorDetails
    path: KeyPath
    place: Place

    @property
    def kind(self) -> str:
        return self.error["type"]


def explain_mismatch(
    error: pydantic.ValidationError, data: object, shape: object, place: Place, name: str
) -> BadInput:
    mismatches = [_locate(details, data, place) for details in error.errors(include_url=False)]
    # A misspelt key explains a missing one, and the branch of a union that got furthest was meant.
    mismatch = min(
        mismatches,
        key=lambda f: (f.kind not in _UNKNOWN_KEY, -len(f.path), f.kind in _EXPECTED),
    )
    path = mismatch.path
    if mismatch.kind in _UNKNOWN_KEY:
        key, path = str(mismatch.error["loc"][-1]), path[:-1]
        problem, hint = f"unknown key {key!r}", _offer_keys(key, _keys_at(shape, path))
    elif mismatch.kind in _EXPECTED:
        problem, hint = _wrong_type(mismatch, [f for f in mismatches if f.path == path])
    else:
        problem, hint = _wrong_value(mismatch.error)
    steps = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    label = re.sub(r"^(\[\d+\])?(\.|$)", "", name + steps)
    return mismatch.place.error(f"{label}: {problem}" if label else problem, hint)


def _locate(error: ErrorDetails, data: Any, place: Place) -> _Mismatch:
    """Follow an error into the data, passing over the steps that only name a union's branch."""
    path: KeyPath = ()
    for step in error["loc"][1:]:
        children = dict(enumerate(data)) if isinstance(data, list) else data
        if isinstance(children, dict) and step in children:
            place = getattr(data, "places", {}).get(step, place)
            data, path = children[step], (*path, step)
    return _Mismatch(error, path, place)


def _offer_keys(key: str, known: list[str]) -> str:
    return suggestion(key, known) or (f"The keys here are {', '.join(known)}." if known else "")


def _wrong_type(mismatch: _Mismatch, branches: list[_Mismatch]) -> tuple[str, str]:
    expected = list(dict.fromkeys(_EXPECTED[f.kind] for f in branches if f.kind in _EXPECTED))
    problem, value = f"should be {' or '.join(expected)}", mismatch.error["input"]
    if value is None:
        return f"{problem}, but is empty", "Give it a value, or remove it."
    if "text" in expected and isinstance(value, int | float):
        written = mismatch.place.written or json.dumps(value)
        read_as = "a boolean" if isinstance(value, bool) else f"the number {value}"
        return f"YAML reads {written} as {read_as}", f'Put it in quotes: "{written}".'
    if expected == ["text"]:
        return problem, "Text that holds ': ', or begins with '[' or '{', needs quotes."
    return problem, _HINTS.get(expected[0], "")


def _wrong_value(error: ErrorDetails) -> tuple[str, str]:
    if error["type"] in ("missing", "missing_argument"):
        return f"the key {error['loc'][-1]!r} is missing", ""
    if error["type"] in ("too_short", "string_too_short") and not error["input"]:
        return "should not be empty", ""
    problem = re.sub(r"^(Value error, |Assertion failed, |Input )", "", error["msg"])
    if error["type"] == "literal_error":
        return problem, suggestion(str(error["input"]), re.findall(r"'([^']*)'", problem))
    return problem, ""


def _keys_at(shape: Any, path: KeyPath) -> list[str]:
    """The keys that `shape` allows in the mapping at `path`."""
    origin, arguments = get_origin(shape), [a for a in get_args(shape) if a is not ...]
    if origin is Annotated:
        return _keys_at(arguments[0], path)
    if origin in (Union, types.UnionType):
        return list(dict.fromkeys(key for each in arguments for key in _keys_at(each, path)))
    if arguments:
        return _keys_at(arguments[-1], path[1:]) if path else []
    fields = _fields(shape)
    if list(fields) == ["root"]:
        return _keys_at(fields["root"], path)
    return _keys_at(fields.get(str(path[0])), path[1:]) if path and fields else list(fields)


def _fields(shape: Any) -> dict[str, Any]:
    if isinstance(shape, type) and issubclass(shape, pydantic.BaseModel):
        return {info.alias or name: info.annotation for name, info in shape.model_fields.items()}
    if dataclasses.is_dataclass(shape):
        hints = get_type_hints(shape)
        return {field.name: hints[field.name] for field in dataclasses.fields(shape)}
    return {}
