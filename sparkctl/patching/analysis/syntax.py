"""Parses and compiles with the controller's own Python."""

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
