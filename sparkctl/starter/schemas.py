"""JSON Schemas of the files that people write, made from the models that read them."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

from pydantic import ConfigDict, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from sparkctl.inventory.variables import Groups, Variables
from sparkctl.patching import Manifest
from sparkctl.rollout.playbook import Playbook

_NUMBER = r"^-?[0-9.]+$"
_BOOLEAN = r"^([Tt]rue|TRUE|[Ff]alse|FALSE|[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF)$"
_JINJA = r"\{[{%]"


class _AsPeopleWrite(GenerateJsonSchema):
    """Allows what sparkctl allows: `yes`, a port in quotes, a number as a variable's text."""

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        return self._or_text(super().bool_schema(schema), _BOOLEAN)

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        return self._or_text(super().int_schema(schema), _NUMBER)

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        return self._or_text(super().float_schema(schema), _NUMBER)

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        mapping = super().dict_schema(schema)
        if mapping.get("additionalProperties") == {"type": "string"}:
            mapping["additionalProperties"] = {"type": ["string", "number", "boolean"]}
        return mapping

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def _or_text(self, typed: JsonSchemaValue, pattern: str) -> JsonSchemaValue:
        return {"anyOf": [typed, {"type": "string", "pattern": pattern}]}


class _WithTemplates(_AsPeopleWrite):
    """In an inventory, a template may stand for any value."""

    def literal_schema(self, schema: core_schema.LiteralSchema) -> JsonSchemaValue:
        return super()._or_text(super().literal_schema(schema), _JINJA)

    def dataclass_schema(self, schema: core_schema.DataclassSchema) -> JsonSchemaValue:
        settings = super().dataclass_schema(schema)
        for name, description in _inherited_descriptions(schema["cls"]):
            settings["properties"][name].setdefault("description", description)
        # As text, a service is a template or JSON.
        as_text = {"type": ["object", "string"], "pattern": r"^\{"}
        return {**settings, **as_text, "additionalProperties": False}

    def _or_text(self, typed: JsonSchemaValue, pattern: str) -> JsonSchemaValue:
        return super()._or_text(typed, f"{pattern}|{_JINJA}")


_SHAPES: dict[str, tuple[Any, type[GenerateJsonSchema]]] = {
    "inventory": (Groups, _WithTemplates),
    "variables": (Variables, _WithTemplates),
    "playbook": (Playbook, _AsPeopleWrite),
    "patchset": (Manifest, _AsPeopleWrite),
}
KINDS = tuple(_SHAPES)


def schema_text(kind: str) -> str:
    shape, generator = _SHAPES[kind]
    body = TypeAdapter(shape).json_schema(schema_generator=generator)
    document = {"$schema": generator.schema_dialect, **body, "title": f"sparkctl {kind}"}
    return json.dumps(document, indent=2) + "\n"


def _inherited_descriptions(settings: type) -> Iterator[tuple[str, str]]:
    """pydantic reads the attribute docstrings of a dataclass, but not those of its bases."""
    config = ConfigDict(use_attribute_docstrings=True)
    for base in filter(dataclasses.is_dataclass, settings.__mro__[1:]):
        # A plain dataclass takes no config of its own, but inherits that of a list around it.
        schema = TypeAdapter(list[base], config=config).json_schema()  # type: ignore[valid-type]
        for name, field in schema["$defs"][base.__name__]["properties"].items():
            yield name, field.get("description", "")
