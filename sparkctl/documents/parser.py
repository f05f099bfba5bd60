"""YAML and JSON text to values that know their lines.

PyYAML's own loaders keep the last of two equal keys, forget lines and spellings, and set no bound
on nesting or aliases. So the values are built here, from its parser's events.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import yaml

from sparkctl.documents.syntax_errors import explain_syntax
from sparkctl.documents.values import Items, Place, Table

MAX_DEPTH = 64
MAX_VALUES = 500_000

Tags = Mapping[str, Callable[[str], object]]

_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
_CORE = "tag:yaml.org,2002:"
_CONSTRUCTOR = yaml.constructor.SafeConstructor()
_RESOLVER = yaml.resolver.Resolver()
_CONVERTERS: dict[str, Callable[[yaml.ScalarNode], object]] = {
    f"{_CORE}null": _CONSTRUCTOR.construct_yaml_null,
    f"{_CORE}bool": _CONSTRUCTOR.construct_yaml_bool,
    f"{_CORE}int": _CONSTRUCTOR.construct_yaml_int,
    f"{_CORE}float": _CONSTRUCTOR.construct_yaml_float,
}
_JSON_ESCAPE = re.compile(r"(\\ud[89ab]..\\ud[c-f]..)|\\.", re.IGNORECASE)


def parse_yaml(text: str, source: str, tags: Tags | None = None) -> Any:
    """The one document in `text`. `tags` makes the values of tagged scalars, such as `!vault`."""
    is_json = _is_json(text)
    if is_json:
        text = _json_as_yaml(text)
    try:
        events = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        return _Builder(events, source, tags or {}, is_json).document()
    except (yaml.YAMLError, UnicodeError) as error:
        # Newer libyaml has a bound of its own, which it meets while it looks ahead.
        if isinstance(error, yaml.MarkedYAMLError) and "nesting depth" in (error.problem or ""):
            line = error.problem_mark.line + 1 if error.problem_mark else None
            raise Place(source, line).error(_TOO_DEEP) from None
        raise explain_syntax(error, text, source) from None


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


def _json_as_yaml(text: str) -> str:
    """YAML reads all of JSON but for tabs between tokens and escaped surrogate pairs."""
    spaced = text.replace("\t", " ")
    return _JSON_ESCAPE.sub(lambda m: json.loads(f'"{m[1]}"') if m[1] else m[0], spaced)


@dataclass(frozen=True, slots=True)
class _Node:
    value: Any
    place: Place
    height: int = 0


class _Builder:
    def __init__(self, events: Iterator[Any], source: str, tags: Tags, is_json: bool) -> None:
        self._events = events
        self._source = source
        self._tags = tags
        self._is_json = is_json
        self._anchors: dict[str, tuple[_Node, int]] = {}
        self._count = 0

    def document(self) -> Any:
        value = None
        for event in self._events:
            if not isinstance(event, yaml.NodeEvent):
                continue
            node = self._node(event, 0)
            if value is None:
                value = node.value
            elif node.value is not None:
                raise node.place.error("a second document begins", "Remove the '---' above it.")
        return value

    def _node(self, event: Any, depth: int) -> _Node:
        place = Place(self._source, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), place, depth)
        count_before = self._count
        self._check_limits(1, depth, place)
        if isinstance(event, yaml.ScalarEvent):
            node = self._scalar(event, place)
        elif event.tag not in (None, f"{_CORE}map", f"{_CORE}seq", *self._tags):
            raise place.error(f"unknown tag {event.tag.replace(_CORE, '!!')}")
        elif isinstance(event, yaml.SequenceStartEvent):
            node = self._list(place, depth)
        else:
            node = self._table(place, depth)
        if event.anchor:
            self._anchors[event.anchor] = node, self._count - count_before
        return node

    def _check_limits(self, values: int, depth: int, place: Place) -> None:
        self._count += values
        if self._count > MAX_VALUES:
            raise place.error(f"past the limit of {MAX_VALUES:,} values, with aliases expanded")
        if depth > MAX_DEPTH:
            raise place.error(_TOO_DEEP)

    def _alias(self, name: str, place: Place, depth: int) -> _Node:
        if name not in self._anchors:
            hint = f"Define &{name} above it. Text that begins with '*' needs quotes."
            raise place.error(f"the alias *{name} has no complete anchor before it", hint)
        node, size = self._anchors[name]
        self._check_limits(size, depth + node.height, place)
        return replace(node, place=replace(place, written=node.place.written))

    def _scalar(self, event: Any, place: Place) -> _Node:
        text, tag = event.value, event.tag
        if tag in self._tags:
            return _Node(self._tags[tag](text), place)
        if tag is None:
            tag = _RESOLVER.resolve(yaml.ScalarNode, text, event.implicit)  # type: ignore[no-untyped-call]
        elif tag not in (*_CONVERTERS, f"{_CORE}str"):
            hint = "Text that begins with '!' needs quotes."
            raise place.error(f"unknown tag {tag.replace(_CORE, '!!')}", hint)
        if self._is_json and not event.style:
            return _Node(json.loads(text), replace(place, written=text))
        if tag not in _CONVERTERS:
            self._count += len(text) // 64  # an alias of long text weighs what it expands to
            return _Node(text, place)
        try:
            value = _CONVERTERS[tag](yaml.ScalarNode(tag, text))
            str(value)  # Python declines to print an integer of thousands of digits
        except (ValueError, LookupError, OverflowError):
            problem = f"not a valid {tag.removeprefix(_CORE)}"
            raise place.error(problem, "If it is text, put it in quotes.") from None
        return _Node(value, replace(place, written=text))

    def _children(self, depth: int) -> Iterator[_Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _list(self, place: Place, depth: int) -> _Node:
        items, height = Items(), 0
        for node in self._children(depth):
            items.add(node.value, node.place)
            height = max(height, node.height)
        return _Node(items, place, height + 1)

    def _table(self, place: Place, depth: int) -> _Node:
        own, table, height = Table(), Table(), 0
        children = self._children(depth)
        for key_node, node in zip(children, children, strict=True):
            key, where = _key(key_node), replace(key_node.place, written=node.place.written)
            if key == "<<":
                table.overlay(_merged(node))
            elif key in own:
                hint = f"It is also on line {own.places[key].line}. Keep one, or merge the two."
                raise where.error(f"duplicate key {key!r}", hint)
            else:
                own.put(key, node.value, where)
            height = max(height, node.height)
        table.overlay(own)
        return _Node(table, place, height + 1)


def _key(node: _Node) -> str | int:
    """Keys are names, so `no` and `010` stay as written. Only a plain integer is a number."""
    if isinstance(node.value, dict | list):
        hint = 'A value that begins with {{ needs quotes: "{{ name }}".'
        raise node.place.error("a key must be a plain name", hint)
    if type(node.value) is int and str(node.value) == node.place.written:
        return node.value
    key = str(node.value) if node.place.written is None else node.place.written
    if key[:1].isspace() and not key[0].isascii():
        raise node.place.error("indented with no-break spaces", "Retype them as plain spaces.")
    return key


def _merged(node: _Node) -> Table:
    merged = Table()
    for table in reversed(node.value if isinstance(node.value, list) else [node.value]):
        if not isinstance(table, Table):
            raise node.place.error("'<<' takes a mapping, or a list of mappings")
        merged.overlay(table)
    return merged
