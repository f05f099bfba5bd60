"""YAML and JSON text to values that know their lines.

PyYAML reads it, as it does for Ansible, so both agree on what `no`, `y`, `010` and `1e3` are. The
loader here adds each entry's line, refuses a key with two values, and bounds nesting and aliases.
"""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import yaml
from yaml.composer import Composer

from sparkctl.documents.syntax_errors import MAX_DEPTH, TOO_DEEP, explain_syntax
from sparkctl.documents.values import Items, Place, Table

if TYPE_CHECKING or not yaml.__with_libyaml__:
    from yaml import SafeLoader
else:
    from yaml import CSafeLoader as SafeLoader

MAX_VALUES = 500_000

Tags = Mapping[str, Callable[[str], object]]

_CORE = "tag:yaml.org,2002:"
_TYPED = {f"{_CORE}{name}" for name in ("null", "bool", "int", "float")}
_TEXT = {f"{_CORE}{name}" for name in ("str", "timestamp", "merge", "value", "yaml")}
_JSON_ESCAPE = re.compile(r"(\\ud[89ab]..\\ud[c-f]..)|\\.", re.IGNORECASE)


def parse_yaml(text: str, source: str, tags: Tags | None = None) -> Any:
    """The one document in `text`. `tags` makes the values of tagged scalars, such as `!vault`."""
    is_json = _is_json(text)
    if is_json:
        text = _json_as_yaml(text)
    try:
        return _Loader(text, source, tags or {}, is_json).only_document()
    except (yaml.YAMLError, UnicodeError) as error:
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


class _BoundedComposer(Composer):
    """libyaml's own composer overflows the stack on deep nesting, and no alias is too large."""

    def __init__(self, source: str) -> None:
        Composer.__init__(self)
        self._source = source
        self._values = self._depth = self._deepest = 0
        self._extents: dict[str, tuple[int, int]] = {}
        """How many values and levels each anchor stands for."""

    def place(self, item: Any) -> Place:
        return Place(self._source, item.start_mark.line + 1)

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[attr-defined]
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._extents:
                problem = f"the alias *{event.anchor} has no complete anchor before it"
                hint = f"Define &{event.anchor} above it. Text that begins with '*' needs quotes."
                raise self.place(event).error(problem, hint)
            self._count(event, *self._extents[event.anchor])
            return super().compose_node(parent, index)
        self.anchors.pop(event.anchor, None)  # YAML lets a name be used again.
        self._extents.pop(event.anchor, None)
        values, deepest, self._deepest = self._values, self._deepest, 0
        self._count(event, 1 + len(getattr(event, "value", "")) // 64, 0)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if event.anchor:
            self._extents[event.anchor] = self._values - values, self._deepest - self._depth
        self._deepest = max(self._deepest, deepest)
        return node

    def compose_mapping_node(self, anchor: Any) -> Any:
        node = super().compose_mapping_node(anchor)
        seen: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                hint = 'A value that begins with {{ needs quotes: "{{ name }}".'
                raise self.place(key).error("a key must be a plain name", hint)
            if key.value[:1].isspace() and not key.value[0].isascii():
                hint = "Retype them as plain spaces."
                raise self.place(key).error("indented with no-break spaces", hint)
            first, earlier = seen.setdefault(key.value, (key, value))
            is_repeat = isinstance(value, yaml.ScalarNode) and (value.tag, value.value) == (
                earlier.tag,
                earlier.value,
            )
            if first is not key and key.value != "<<" and not is_repeat:
                hint = f"It is also on line {self.place(first).line}. Keep one, or merge the two."
                raise self.place(key).error(f"duplicate key {key.value!r}", hint)
        return node

    def _count(self, event: Any, values: int, levels: int) -> None:
        self._values += values
        self._deepest = max(self._deepest, self._depth + levels)
        if self._values > MAX_VALUES:
            problem = f"past the limit of {MAX_VALUES:,} values, with aliases expanded"
            raise self.place(event).error(problem)
        if self._deepest > MAX_DEPTH:
            raise self.place(event).error(TOO_DEEP)


class _Loader(_BoundedComposer, SafeLoader):
    def __init__(self, text: str, source: str, tags: Tags, is_json: bool) -> None:
        SafeLoader.__init__(self, text)
        _BoundedComposer.__init__(self, source)
        self._tags = tags
        self._is_json = is_json

    def only_document(self) -> Any:
        """Empty ones, as after a closing `---`, don't count."""
        value = None
        while self.check_node():
            node = self.get_node()
            if value is None:
                value = self._value(node)
            elif self._value(node) is not None:
                raise self.place(node).error(
                    "a second document begins", "Remove the '---' above it."
                )
        return value

    def _value(self, node: Any) -> Any:
        if isinstance(node, yaml.ScalarNode):
            return self._scalar(node)
        if node.tag not in (f"{_CORE}map", f"{_CORE}seq", *self._tags):
            raise self.place(node).error(f"unknown tag {node.tag.replace(_CORE, '!!')}")
        if isinstance(node, yaml.SequenceNode):
            items = Items()
            for item in node.value:
                items.add(self._value(item), self._entry(item, item))
            return items
        self.flatten_mapping(node)
        table = Table()
        for key, item in node.value:
            # Keys are names, so `no` and `010` stay as written. Only a plain integer is a number.
            number = self._scalar(key)
            name = number if type(number) is int and str(number) == key.value else key.value
            table.put(name, self._value(item), self._entry(key, item))
        return table

    def _entry(self, start: Any, value: Any) -> Place:
        is_typed = value.tag in _TYPED or self._is_json_number(value)
        return replace(self.place(start), written=value.value) if is_typed else self.place(start)

    def _scalar(self, node: Any) -> Any:
        if node.tag in self._tags:
            return self._tags[node.tag](node.value)
        if self._is_json_number(node):
            return float(node.value)
        if node.tag in _TEXT:
            return node.value
        if node.tag not in _TYPED:
            problem = f"unknown tag {node.tag.replace(_CORE, '!!')}"
            raise self.place(node).error(problem, "Text that begins with '!' needs quotes.")
        try:
            value = self.construct_object(node)
            str(value)  # Python declines to print an integer of thousands of digits.
        except (ValueError, LookupError, OverflowError):
            problem = f"not a valid {node.tag.removeprefix(_CORE)}"
            raise self.place(node).error(problem, "If it is text, put it in quotes.") from None
        return value

    def _is_json_number(self, node: Any) -> bool:
        """Such as 1e3, which YAML 1.1 takes for text."""
        return self._is_json and node.tag == f"{_CORE}str" and not node.style
