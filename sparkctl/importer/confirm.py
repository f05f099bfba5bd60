"""Finds the log lines that a change adds, as patterns that could confirm it."""

import ast
import re
from collections.abc import Iterable, Iterator

from sparkctl.importer.capture import FileChange
from sparkctl.patching.analysis.syntax import parse

_LOG_METHODS = {"info", "info_once", "warning", "warning_once"}
_PLACEHOLDER = re.compile(r"%(?:\(\w+\))?[-#0+]*[\d*]*(?:\.[\d*]+)?[a-zA-Z]|\{[^{}]*\}")
_MAIN = re.compile(rb"^if __name__ == ", re.MULTILINE)
_GAP = "\0"
_SHORTEST = 8


def confirm_patterns(changes: Iterable[FileChange]) -> list[str]:
    found: list[str] = []
    for change in changes:
        if change.path.endswith(".py") and change.new is not None and not _is_tool(change):
            stock = set(_patterns(change.old))
            found += [pattern for pattern in _patterns(change.new) if pattern not in stock]
    return list(dict.fromkeys(found))


def _is_tool(change: FileChange) -> bool:
    """Vendored kernels come with benchmarks, whose output no server prints."""
    source = change.new or b""
    return change.old is None and bool(_MAIN.search(source)) and b"logger." not in source


def _patterns(source: bytes | None) -> Iterator[str]:
    syntax = parse(source or b"")
    calls = [node for node in ast.walk(syntax) if isinstance(node, ast.Call)] if syntax else []
    for call in sorted(calls, key=lambda call: call.lineno):
        if call.args and (_is_print(call) or _is_log(call)):
            template = _template(call.args[0])
            if _is_log(call) and len(call.args) > 1:
                template = _without_placeholders(template)
            pieces = template.strip().partition("\n")[0].strip(f"{_GAP} ").split(_GAP)
            if len("".join(pieces)) >= _SHORTEST:
                yield ".*".join(_escaped(piece) for piece in pieces if piece)


def _is_print(call: ast.Call) -> bool:
    return isinstance(call.func, ast.Name) and call.func.id == "print"


def _is_log(call: ast.Call) -> bool:
    return isinstance(call.func, ast.Attribute) and call.func.attr in _LOG_METHODS


def _template(node: ast.expr) -> str:
    """The text of a message, with a gap for each part that is known only at run time."""
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.JoinedStr(values=parts):
            return "".join(map(_template, parts))
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            return _template(left) + _template(right)
        case ast.BinOp(left=text, op=ast.Mod()) | ast.Call(ast.Attribute(text, "format")):
            return _without_placeholders(_template(text))
    return _GAP


def _without_placeholders(text: str) -> str:
    return "%".join(_PLACEHOLDER.sub(_GAP, part) for part in text.split("%%"))


def _escaped(text: str) -> str:
    """`re.escape` would put a backslash before every space."""
    return re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", text)
