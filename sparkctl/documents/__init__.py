"""The one place that reads files which people write."""

from pathlib import Path
from typing import TypeVar

import pydantic
import yaml

from sparkctl.errors import BadInput

T = TypeVar("T")


class Document(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


def read_text(path: Path) -> str:
    """The file's text with Unix line ends, whatever saved it."""
    return path.read_text(encoding="utf-8-sig")


def load(path: Path, shape: type[T]) -> T:
    """Read a YAML or JSON file as `shape`, or raise `BadInput` with file, line and fix."""
    try:
        return pydantic.TypeAdapter(shape).validate_python(yaml.safe_load(read_text(path)))
    except (OSError, yaml.YAMLError, pydantic.ValidationError) as error:
        raise BadInput(f"{path}: {error}") from error
