"""Writes to the terminal. Strings are never read as markup, and control codes never pass.

rich is slow to import, so only a terminal gets it.
"""

import io
import json
import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TextIO, cast

from sparkctl.errors import Refused
from sparkctl.text import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

Span = tuple[str, str]
"""A text and its style."""

_UNLIMITED_WIDTH = 10_000


class Unprintable(Refused):
    """The disk under stdout is full, or its terminal is gone."""


class _Stream:
    """stdout or stderr. Once it fails, the rest is discarded, and Python's last flush succeeds.

    Only a lost result is an error: lost progress, or a reader that has had enough, is none.
    """

    def __init__(self, stderr: bool) -> None:
        self._is_result = not stderr
        self._stream = stream = sys.stderr if stderr else sys.stdout
        if isinstance(stream, io.TextIOWrapper) and stream.errors != "backslashreplace":
            stream.reconfigure(errors="backslashreplace")  # a locale may lack a name's letters

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, data: str | bytes) -> None:
        try:
            if isinstance(data, bytes):
                self._stream.buffer.write(data)
            else:
                self._stream.write(data)
            self._stream.flush()
        except OSError as error:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if self._is_result and not isinstance(error, BrokenPipeError):
                raise Unprintable(f"the result can't be printed: {error.strerror}") from None


def open_standard_streams() -> None:
    """Put /dev/null in the place of a closed stream, or the next file opened would take it."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdin = sys.stdin or os.fdopen(0, "r", closefd=False)
    sys.stdout = sys.stdout or os.fdopen(1, "w", closefd=False)
    sys.stderr = sys.stderr or os.fdopen(2, "w", closefd=False)


def say(text: str = "", style: str = "", *, stderr: bool = False) -> None:
    show([(text, style)], stderr=stderr)


def warn(text: str) -> None:
    say(f"warning: {text}", "yellow", stderr=True)


def show(spans: Iterable[Span], *, stderr: bool = False) -> None:
    if is_terminal(stderr=stderr) or os.environ.get("FORCE_COLOR"):
        from rich.text import Text

        text = Text.assemble(*((printable(text), style) for text, style in spans))
        console(stderr=stderr).print(text, soft_wrap=True)
    else:
        write("".join(printable(text) for text, _ in spans) + "\n", stderr=stderr)


def print_json(document: object) -> None:
    write(json.dumps(document, indent=2) + "\n")


def write(data: str | bytes, *, stderr: bool = False) -> None:
    """Exactly that, so it is not for text from users or hosts on a terminal."""
    _Stream(stderr).write(data)


def is_terminal(*, stderr: bool = False) -> bool:
    return (sys.stderr if stderr else sys.stdout).isatty()


def screen_width() -> int | None:
    """None for a pipe or a file."""
    return console().width if is_terminal() else None


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(
        file=cast(TextIO, _Stream(stderr)),
        markup=False,
        emoji=False,
        highlight=False,
        width=None if is_terminal(stderr=stderr) else _UNLIMITED_WIDTH,
    )


def styled(text: str, style: str = "") -> "Text":
    from rich.text import Text

    return Text(printable(text), style=style)
