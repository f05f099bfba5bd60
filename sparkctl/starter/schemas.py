"""JSON Schemas of the files that people write, made from the models that read them."""

import ast
import inspect
import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from sparkctl.inventory.variables import Groups, Variables
from sparkctl.patching import Manifest
from sparkctl.project.playbook import Playbook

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

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        return _described(super().model_schema(schema), schema["cls"])

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def _or_text(self, typed: JsonSchemaValue, pattern: str) -> JsonSchemaValue:
        return {"anyOf": [typed, {"type": "string", "pattern": pattern}]}


class _WithTemplates(_AsPeopleWrite):
    """In an inventory, a template may stand for any value."""

    def literal_schema(self, schema: core_schema.LiteralSchema) -> JsonSchemaValue:
        return super()._or_text(super().literal_schema(schema), _JINJA)

    def dataclass_schema(self, schema: core_schema.DataclassSchema) -> JsonSchemaValue:
        settings = _described(super().dataclass_schema(schema), schema["cls"])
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


def _described(shape: JsonSchemaValue, cls: type) -> JsonSchemaValue:
    """pydantic could read attribute docstrings, but would at the start of every command."""
    for name, description in _attribute_docstrings(cls):
        if name in shape["properties"]:
            shape["properties"][name].setdefault("description", description)
    return shape


def _attribute_docstrings(cls: type) -> Iterator[tuple[str, str]]:
    for base in (each for each in cls.__mro__ if each.__module__.startswith("sparkctl.")):
        definition = ast.parse(inspect.getsource(base)).body[0]
        for pair in pairwise(ast.iter_child_nodes(definition)):
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    yield name, inspect.cleandoc(text)
