"""Ansible's host patterns, except that a term which matches nothing is an error."""

import fnmatch
import re
from collections.abc import Collection
from pathlib import Path

from sparkctl.documents import read_text, suggestion
from sparkctl.errors import BadInput
from sparkctl.inventory.graph import Graph
from sparkctl.inventory.names import is_address

LOCALHOST = ("localhost", "127.0.0.1", "::1")

_TERM = re.compile(r"(?:\[[^\]]*\]|[^\s:])+")
_SUBSCRIPT = re.compile(r"(.+)\[(?:(-?[0-9]{1,9})|([0-9]{1,9})[:-]([0-9]{0,9}))\]")


def select(pattern: str, graph: Graph) -> list[str]:
    """Unions apply first, then intersections and exclusions, whatever their order."""
    terms = _split(pattern)
    if not terms:
        raise BadInput(f"the host pattern {pattern!r} is empty", "For every host, say 'all'.")
    chosen: dict[str, None] = {}
    for term in [each for each in terms if each[0] not in "&!"] or ["all"]:
        chosen.update(dict.fromkeys([term] if term in graph.hosts else _match(term, graph)))
    names = list(chosen)
    for term in terms:
        if term[0] in "&!":
            matched = set(_match(term[1:], graph))
            names = [name for name in names if (name in matched) == (term[0] == "&")]
    return names


def _split(pattern: str) -> list[str]:
    if "," in pattern or pattern.startswith("@") or is_address(pattern):
        written = pattern.split(",")
    else:
        written = _TERM.findall(pattern)
    terms = []
    for term in map(str.strip, written):
        terms += read_text(Path(term[1:])).split("\n") if term.startswith("@") else [term]
    return [term.strip() for term in terms if term.strip()]


def _match(term: str, graph: Graph) -> list[str]:
    subscript = None if term.startswith("~") else _SUBSCRIPT.fullmatch(term)
    if subscript is None:
        return _expand(term, graph)
    expression, index, first, last = subscript.groups()
    names = _expand(expression, graph)
    start = int(index or first)
    if index:
        picked = names[start : start + 1 or None]
    else:
        picked = names[start : int(last) + 1 if last else None]
    if not picked:
        hint = f"{expression} has {len(names)} in all, and subscripts count from 0."
        raise BadInput(f"no host matches {term!r}", hint)
    return picked


def _expand(expression: str, graph: Graph) -> list[str]:
    """The hosts of matching groups, then matching hosts. Repeats stay: subscripts count them."""
    groups = _matching(expression, graph.groups)
    names = [name for group in groups for name in graph.members(group)]
    if not groups or re.search(r"^~|[.?*\[]", expression):
        names += _matching(expression, graph.hosts)
    if names or groups:
        return names
    if expression in LOCALHOST:
        return [expression]
    hint = suggestion(expression, [*graph.groups, *graph.hosts])
    if "@" in expression:
        hint = f"For a host that is in no inventory, end it with a comma: {expression},"
    raise BadInput(
        f"no host or group matches {expression!r}", hint or "`sparkctl hosts` lists them all."
    )


def _matching(expression: str, names: Collection[str]) -> list[str]:
    if not re.search(r"^~.|[?*\[]", expression):
        return [expression] if expression in names else []
    try:
        regex = re.compile(
            expression[1:] if expression[0] == "~" else fnmatch.translate(expression)
        )
    except (re.error, OverflowError) as error:
        raise BadInput(f"{expression!r} is not a valid regular expression: {error}") from None
    return [name for name in names if regex.match(name)]
