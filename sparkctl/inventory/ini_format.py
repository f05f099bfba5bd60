"""Ansible's INI inventories."""

import ast
import re
import shlex
import warnings
from collections import defaultdict
from typing import Any

from sparkctl.documents import Items, Place, Table, suggestion
from sparkctl.inventory.graph import Graph
from sparkctl.inventory.names import expand

SECTION = re.compile(r"\[([^:\]\s]+)(?::(\w+))?\]\s*(?:#.*)?")
_COMMENT = re.compile(r"""\s[#;][^'"}]*$""")
_CHILD = re.compile(r"([^:\]\s]+)\s*(?:#.*)?")


class Commented(str):
    """Text that seems to end in a comment, which Ansible takes as a part of it."""


def read_ini(text: str, source: str, graph: Graph) -> None:
    reader = _Reader(graph)
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and line[0] not in "#;":
            reader.read_line(line, Place(source, number))
    reader.finish()


class _Reader:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._group, self._kind = "ungrouped", "hosts"
        self._section_vars = Table()
        # A group may be named before its own section declares it.
        self._undeclared: dict[str, Place] = {}
        self._waiting_parents: dict[str, list[tuple[str, Place]]] = defaultdict(list)

    def read_line(self, line: str, place: Place) -> None:
        if section := SECTION.fullmatch(line):
            self._open(section[1], section[2] or "hosts", place)
        elif line[0] == "[" and line[-1] == "]":
            hint = "Write [group], [group:vars] or [group:children], without spaces."
            raise place.error("not a valid section heading", hint)
        elif self._kind == "hosts":
            self._host(line, place)
        elif self._kind == "children":
            self._child(line, place)
        else:
            _assign(self._section_vars, line, place, "Each line of a :vars section is name=value.")

    def finish(self) -> None:
        self._graph.set_group_vars(self._group, self._section_vars)
        for name, place in self._undeclared.items():
            declared = self._graph.groups.keys() - self._undeclared.keys()
            hint = suggestion(name, declared) or f"Add a [{name}] section."
            raise place.error(f"there is no group {name!r}", hint)

    def _open(self, group: str, kind: str, place: Place) -> None:
        if kind not in ("hosts", "vars", "children"):
            hint = suggestion(kind, ("vars", "children")) or "Use :vars or :children."
            raise place.error(f"unknown kind of section :{kind}", hint)
        self._graph.set_group_vars(self._group, self._section_vars)
        self._group, self._kind, self._section_vars = group, kind, Table()
        if kind == "vars" and group not in self._graph.groups:
            self._undeclared.setdefault(group, place)
        self._graph.add_group(group, place)
        if kind != "vars":
            self._undeclared.pop(group, None)
            for parent, where in self._waiting_parents.pop(group, []):
                self._graph.add_child(parent, group, where)

    def _child(self, line: str, place: Place) -> None:
        child = _CHILD.fullmatch(line)
        if child is None:
            raise place.error("each line of a :children section is one group's name")
        if child[1] in self._graph.groups:
            self._graph.add_child(self._group, child[1], place)
        else:
            self._undeclared.setdefault(child[1], place)
            self._waiting_parents[child[1]].append((self._group, place))

    def _host(self, line: str, place: Place) -> None:
        try:
            written, *assignments = shlex.split(line.replace("\u00a0", " "), comments=True)
        except ValueError as error:
            raise place.error(str(error).lower(), "Check the quotes on this line.") from None
        if "=" in written:
            hint = f"Variables of the whole group go under [{self._group}:vars]."
            raise place.error("a variable stands where a host should", hint)
        variables = Table()
        for assignment in assignments:
            hint = "After the host come name=value pairs. A value with spaces needs quotes."
            _assign(variables, assignment, place, hint)
        names, port = expand(written, place)
        for name in names:
            member = self._graph.add_host(name, self._group, place, port)
            member.vars.overlay(variables, deep=self._graph.deep)


def _assign(variables: Table, assignment: str, place: Place, hint: str) -> None:
    name, equals, text = map(str.strip, assignment.partition("="))
    if not name or not equals:
        raise place.error("expected name=value", hint)
    value = _literal(text, place)
    if value == text and _COMMENT.search(text) and "pass" not in name:
        value = Commented(text)
    if variables.get(name, value) != value:
        earlier = variables.places[name].line
        raise place.error(f"duplicate key {name!r}", f"It is also on line {earlier}. Keep one.")
    written = text if isinstance(value, int | float) else None
    variables.put(name, value, Place(place.source, place.line, written))


def _literal(text: str, place: Place) -> Any:
    """Ansible reads a value as a Python literal where it is one, and otherwise as text."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _placed(ast.literal_eval(text), place)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def _placed(value: object, place: Place) -> Any:
    if isinstance(value, dict):
        table = Table()
        for key, item in value.items():
            table.put(key if isinstance(key, int) else str(key), _placed(item, place), place)
        return table
    if isinstance(value, list | tuple | set):
        items = Items()
        for item in value:
            items.add(_placed(item, place), place)
        return items
    if isinstance(value, bytes):
        return value.decode()
    if not isinstance(value, str | int | float | None) or repr(value) in ("inf", "-inf"):
        raise ValueError("JSON has no such value")
    return value
