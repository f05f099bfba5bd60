"""Writes to the terminal. Strings are never read as markup, and control codes never pass."""

import io
import json
import os
import sys
from typing import TYPE_CHECKING, TextIO

from sparkctl.text import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper) and stream.errors != "backslashreplace":
        stream.reconfigure(errors="backslashreplace")  # for a locale that lacks a name's letters
    piped = not stream.isatty()
    made = Console(
        stderr=stderr, markup=False, emoji=False, highlight=False, width=10_000 if piped else None
    )
    # Its own way is to exit with 1, which after a rollout would mean that nothing has changed.
    made.on_broken_pipe = lambda: discard(stream)  # type: ignore[method-assign]
    return made


def styled(text: str, style: str = "") -> "Text":
    from rich.text import Text

    return Text(printable(text), style=style)


def say(text: str = "", style: str = "", *, stderr: bool = False) -> None:
    console(stderr=stderr).print(styled(text, style), soft_wrap=True)


def print_json(document: object) -> None:
    write_line(json.dumps(document, indent=2), sys.stdout)


def write_line(text: str, stream: TextIO) -> None:
    try:
        print(printable(text), file=stream, flush=True)
    except BrokenPipeError:
        discard(stream)


def discard(stream: TextIO) -> None:
    """Its reader has gone, as `head` does. The command goes on, and keeps its exit code."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
