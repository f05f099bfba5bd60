"""JSON for dataclasses, checked against their type hints. Used on the link and on disk."""

import binascii
import dataclasses
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

GREETING = b"sparkctl agent ready"
MAX_LINE_BYTES = 128 << 20

hints = cache(get_type_hints)


def dumps(value: object) -> bytes:
    return json.dumps(value, default=_plain, separators=(",", ":")).encode()


def _plain(value: Any) -> object:
    if isinstance(value, bytes):
        return binascii.b2a_base64(value, newline=False).decode()
    if isinstance(value, Mapping):
        return dict(value)
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def decode(shape: Any, value: Any) -> Any:
    """Turn parsed JSON into `shape`, or raise ValueError."""
    origin, arguments = _parts(shape)
    if shape is Any or (origin is Literal and value in arguments):
        return value
    if origin in (Union, UnionType):
        if value is None and NoneType in arguments:
            return None
        for option in arguments:
            with suppress(ValueError):
                return decode(option, value)
    elif isinstance(value, list) and origin in (list, tuple, Sequence):
        return _decode_list(origin, arguments, value)
    elif isinstance(value, dict) and origin in (dict, Mapping):
        return {key: decode(arguments[1], item) for key, item in value.items()}
    elif isinstance(value, dict) and dataclasses.is_dataclass(shape):
        return _decode_dataclass(shape, value)
    elif isinstance(value, str) and shape is bytes:
        return binascii.a2b_base64(value)
    elif type(value) is (shape or NoneType) or (shape is float and type(value) is int):
        return value
    raise ValueError(f"expected {getattr(shape, '__name__', shape)}, got {type(value).__name__}")


def decode_fields(owner: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Decode the fields of a dataclass, or the arguments of a function."""
    shapes = hints(owner)
    if unknown := values.keys() - shapes.keys():
        raise ValueError(f"unknown field {min(unknown)[:80]!r}")
    return {name: decode(shapes[name], value) for name, value in values.items()}


@cache
def _parts(shape: Any) -> tuple[Any, tuple[Any, ...]]:
    return get_origin(shape), get_args(shape)


def _decode_list(origin: Any, shapes: tuple[Any, ...], items: list[Any]) -> Sequence[Any]:
    if origin is tuple and shapes[-1] is not Ellipsis:
        return tuple(decode(shape, item) for shape, item in zip(shapes, items, strict=True))
    decoded = [decode(shapes[0], item) for item in items]
    return decoded if origin is list else tuple(decoded)


def _decode_dataclass(shape: Any, values: Mapping[str, Any]) -> Any:
    fields = decode_fields(shape, values)
    try:
        return shape(**fields)
    except TypeError as error:
        raise ValueError(str(error)) from error
