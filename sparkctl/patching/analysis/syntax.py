"""Parses with the controller's own Python, and tells what a module binds at its top level."""

import ast
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

OWN_PYTHON = sys.version_info[:2]
# Null bytes are a ValueError before 3.12, and deep nesting exhausts the parser.
_FAILURES = (SyntaxError, ValueError, RecursionError, MemoryError)
_warning_filters = Lock()
Function = ast.FunctionDef | ast.AsyncFunctionDef
_NEW_SCOPE = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


@contextmanager
def _quietly() -> Iterator[None]:
    """The warning filters are global, and hosts are composed in parallel."""
    with _warning_filters, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def parse(source: bytes | str) -> ast.Module | None:
    try:
        with _quietly():
            return ast.parse(source)
    except _FAILURES:
        return None


def syntax_error(
    source: bytes | ast.Module, python: tuple[int, int] = OWN_PYTHON
) -> tuple[int, str] | None:
    """The line and the message. An older Python's grammar is followed as far as `ast` can."""
    try:
        with _quietly():
            if isinstance(source, bytes):
                source = ast.parse(source, feature_version=min(python, OWN_PYTHON))
            compile(source, "<patched>", "exec", dont_inherit=True)
    except SyntaxError as error:
        return error.lineno or 1, error.msg
    except _FAILURES as error:
        return 1, str(error) or type(error).__name__
    return None


def is_for_type_checkers(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test).split(".")[-1] == "TYPE_CHECKING"


def top_level(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes that run in this node's own scope, without those only type checkers see."""
    skips_body = isinstance(node, ast.If) and is_for_type_checkers(node)
    for child in (
        node.orelse if isinstance(node, ast.If) and skips_body else ast.iter_child_nodes(node)
    ):
        yield child
        if not isinstance(child, _NEW_SCOPE):
            yield from top_level(child)


def bound_names(module: ast.Module) -> set[str]:
    names = set()
    for node in top_level(module):
        if isinstance(node, Function | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def outer_functions(node: ast.AST, prefix: str = "") -> Iterator[tuple[str, Function]]:
    """Functions and methods that no other function holds, by qualified name."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Function):
            yield prefix + child.name, child
        elif isinstance(child, ast.ClassDef):
            yield from outer_functions(child, f"{prefix}{child.name}.")
        elif not isinstance(child, ast.expr):
            yield from outer_functions(child, prefix)
