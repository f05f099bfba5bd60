"""One file before and after, cut down to the part that the patch can have broken."""

import ast
import re
from bisect import bisect_left
from collections.abc import Collection
from dataclasses import dataclass

from sparkctl.patching.analysis.syntax import bound_names, outer_functions, parse

# As a formatter lays one out. It is only a guess, which the parser then checks.
_FUNCTION = re.compile(
    rb"""
    (?P<header>
        ^(?P<indent>\ *)(?:async\ )?def\ \w+\(
        (?: .* | \n (?:(?P=indent)[ )].*\n)*? (?P=indent)[)\]].* ) :\n
    )
    (?P<body> (?:(?P=indent)\ .*\n | \n)+ )
    """,
    re.MULTILINE | re.VERBOSE,
)


@dataclass(frozen=True)
class Revision:
    before: ast.Module
    after: ast.Module
    lost: set[str]
    """The globals that only `before` binds."""


def revision_of(old: bytes | None, new: bytes) -> Revision | None:
    """Both versions, with the bodies of untouched functions emptied. None if `new` won't parse.

    vLLM's files run to thousands of lines and a patch touches a few, so this is most of the
    analysis saved.
    """
    old = old or b""
    untouched = _functions(old) & _functions(new)
    # A function matters, though untouched, if it binds a global or uses one that is now gone.
    revision = _revision(old, new, _without(untouched, ["global"]))
    if revision and revision.lost:
        return _revision(old, new, _without(untouched, ["global", *revision.lost]))
    return revision


def _functions(source: bytes) -> set[bytes]:
    found = (function[0] for function in _FUNCTION.finditer(source))
    return {text for text in found if text.count(b'"""') % 2 == text.count(b"'''") % 2 == 0}


def _without(functions: set[bytes], words: Collection[str]) -> set[bytes]:
    encoded = [word.encode() for word in words]
    used = re.compile(rb"\b(?:%b)\b" % b"|".join(map(re.escape, encoded)))
    return {t for t in functions if not (any(word in t for word in encoded) and used.search(t))}


def _revision(old: bytes, new: bytes, untouched: set[bytes]) -> Revision | None:
    before, after = _parse_emptied(old, untouched), _parse_emptied(new, untouched)
    if untouched and not (before and after):
        return _revision(old, new, set())
    if after is None:
        return None
    before = before or ast.Module([], [])
    return Revision(before, after, bound_names(before) - bound_names(after))


def _parse_emptied(source: bytes, functions: set[bytes]) -> ast.Module | None:
    """Every line keeps its number. None too if what was emptied was not a function's body."""
    emptied = set()
    newlines = [found.start() for found in re.finditer(b"\n", source)]

    def empty(function: re.Match[bytes]) -> bytes:
        if function[0] not in functions:
            return function[0]
        emptied.add(bisect_left(newlines, function.start("body")) + 1)
        blank_lines = b"\n" * function["body"].count(b"\n")
        return function["header"] + function["indent"] + b" pass" + blank_lines

    module = parse(_FUNCTION.sub(empty, source))
    bodies = (function.body for _, function in outer_functions(module)) if module else ()
    return module if emptied <= {body[0].lineno for body in bodies if len(body) == 1} else None
