"""One file before and after, cut down to the part that the patch can have broken."""

import ast
import re
from dataclasses import dataclass

from sparkctl.patching.analysis.scopes import Function, bound_names, outer_functions
from sparkctl.patching.analysis.syntax import parse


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
    after = parse(new)
    if after is None:
        return None
    before = parse(old or b"") or ast.Module([], [])
    old_functions, new_functions = _by_text(before, old or b""), _by_text(after, new)
    lost = bound_names(before) - bound_names(after)
    # A function matters, though untouched, if it binds a global or uses one that is now gone.
    words = sorted({"global", *lost})
    matters = re.compile(rf"\b(?:{'|'.join(map(re.escape, words))})\b".encode())
    for key in old_functions.keys() & new_functions.keys():
        if not any(word.encode() in key[1] for word in words) or not matters.search(key[1]):
            _empty(old_functions[key])
            _empty(new_functions[key])
    return Revision(before, after, lost)


def _by_text(module: ast.Module, source: bytes) -> dict[tuple[str, bytes], Function]:
    lines = source.splitlines(keepends=True)
    return {
        (name, b"".join(lines[function.lineno - 1 : function.end_lineno])): function
        for name, function in outer_functions(module)
    }


def _empty(function: Function) -> None:
    function.body = [ast.copy_location(ast.Pass(), function.body[0])]
