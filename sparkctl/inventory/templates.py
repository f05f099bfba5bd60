"""Jinja in a sandbox, with the filters and lookups that inventories commonly use."""

import base64
import functools
import json
import os
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from sparkctl.documents import Items, Table, read_text

_MAX_PRODUCT = 1_000_000


@dataclass(frozen=True)
class Template:
    names: frozenset[str]
    """The variables that it reads."""
    render: Callable[[Mapping[str, Any]], Any]


class Missing(jinja2.StrictUndefined, jinja2.ChainableUndefined):
    """An error when used, but `a.b.c | default(...)` works when `a` is not set."""


@functools.lru_cache(maxsize=4096)
def compile_template(text: str) -> Template:
    """A lone `{{ expression }}` keeps the type of its result; anything else gives text."""
    # Ansible takes a backslash within braces literally, as regular expressions need.
    text = re.sub(r"\{\{.*?\}\}", lambda m: m[0].replace("\\", "\\\\"), text, flags=re.DOTALL)
    tree = _ENVIRONMENT.parse(text)
    names = frozenset(meta.find_undeclared_variables(tree))
    match tree.body:
        case [nodes.Output(nodes=[_])] if lone := re.fullmatch(r"(?s)\{\{-?(.*?)-?\}\}", text):
            return Template(
                names, _ENVIRONMENT.compile_expression(lone[1], undefined_to_none=False)
            )
    return Template(names, _ENVIRONMENT.from_string(tree).render)


def require_defined(value: Any) -> Any:
    if isinstance(value, jinja2.Undefined):
        value._fail_with_undefined_error()
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            require_defined(item)
    return value


def lookup(project: Path, plugin: str, *terms: str, default: object = "") -> object:
    name = plugin.removeprefix("ansible.builtin.")
    if name == "env":
        found = [os.environ.get(term, default) for term in terms]
    elif name == "file":
        found = [read_text(project / os.path.expanduser(term)).rstrip() for term in terms]
    else:
        raise ValueError(f"the lookup {plugin!r} is not supported, only 'env' and 'file'")
    return found[0] if len(found) == 1 else ",".join(map(str, found))


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def getattr(self, obj: Any, attribute: str) -> Any:
        return super().getattr(_plain(obj), attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        return super().getitem(_plain(obj), argument)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "**":
            size = abs(right) * len(str(left)) * 100
        elif isinstance(left, int | float) and isinstance(right, int | float):
            size = 0
        else:
            size = left * len(right) if isinstance(left, int) else len(left) * right
        if size > _MAX_PRODUCT:
            raise SecurityError(f"the result of {operator} is too large")
        return super().call_binop(context, operator, left, right)


def _plain(value: object) -> object:
    """Without the methods of our own containers, which would hide keys and allow changes."""
    if isinstance(value, Table):
        return dict(value)
    return list(value) if isinstance(value, Items) else value


def _mandatory(value: object, msg: str = "") -> object:
    if isinstance(value, jinja2.Undefined) and msg:
        raise ValueError(msg)
    return require_defined(value)


def _combine(*tables: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for table in tables for key, value in table.items()}


def _extract(key: Any, container: Any, inner: Any = None) -> Any:
    steps = [key, *(inner if isinstance(inner, list) else [] if inner is None else [inner])]
    return functools.reduce(_ENVIRONMENT.getitem, steps, container)


_FILTERS: dict[str, Callable[..., Any]] = {
    "b64decode": lambda text: base64.b64decode(text).decode(),
    "basename": os.path.basename,
    "bool": lambda value: str(value).lower() in ("true", "yes", "on", "1"),
    "combine": _combine,
    "dirname": os.path.dirname,
    "expanduser": os.path.expanduser,
    "extract": _extract,
    "from_json": json.loads,
    "mandatory": _mandatory,
    "quote": lambda value: shlex.quote(str(value)),
    "regex_replace": lambda text, pattern, new="": re.sub(pattern, new, str(text)),
    "split": lambda text, *arguments: str(text).split(*arguments),
    "ternary": lambda condition, yes, no: yes if condition else no,
    "to_json": lambda value: json.dumps(require_defined(value)),
}

_ENVIRONMENT = _Sandbox(
    undefined=Missing,
    trim_blocks=True,
    keep_trailing_newline=True,
    finalize=lambda value: "" if value is None else require_defined(value),
)
_ENVIRONMENT.filters.update(_FILTERS)
_ENVIRONMENT.filters.update({f"ansible.builtin.{name}": each for name, each in _FILTERS.items()})
