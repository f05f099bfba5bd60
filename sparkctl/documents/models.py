"""Checks a parsed document against a typed shape."""

import functools
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic

from sparkctl.documents.files import read_text
from sparkctl.documents.parser import parse_yaml
from sparkctl.documents.shape_errors import explain_mismatch
from sparkctl.documents.values import Place, Table
from sparkctl.errors import BadInput

T = TypeVar("T")


class Document(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True)


def _as_written(value: object) -> object:
    if value is None:
        return {}
    return value.as_written() if isinstance(value, Table) else value


_SCALARS = {
    "type": ["object", "null"],
    "additionalProperties": {"type": ["string", "number", "boolean"]},
}

Environment = Annotated[
    dict[str, str], pydantic.BeforeValidator(_as_written), pydantic.WithJsonSchema(_SCALARS)
]
"""Environment variables. `8`, `0.10`, `true` and `010` are the text that their author typed."""


def load(path: Path, shape: type[T]) -> T:
    """Read a YAML or JSON file as `shape`, or raise `BadInput` with file, line and fix."""
    data = parse_yaml(read_text(path), str(path))
    if data is None:
        raise BadInput(f"{path}: the file is empty")
    return validate(data, shape, Place(str(path), 1))


def validate(data: object, shape: type[T], place: Place, name: str = "") -> T:
    """`data` as `shape`. Errors call it `name`, and fall back on `place` for want of a line."""
    try:
        checked: tuple[T] = _adapter(shape).validate_python((data,))  # type: ignore[arg-type]
    except pydantic.ValidationError as error:
        raise explain_mismatch(error, data, shape, place, name) from None
    return checked[0]


@functools.cache
def _adapter(shape: Any) -> pydantic.TypeAdapter[Any]:
    # A plain dataclass takes no config of its own, but inherits that of a tuple around it.
    config = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False)
    return pydantic.TypeAdapter(tuple[shape], config=config)
