"""Writes to the terminal. Strings are never read as markup, and control codes never pass."""

import io
import json
import sys
from typing import TYPE_CHECKING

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
    return Console(
        stderr=stderr, markup=False, emoji=False, highlight=False, width=10_000 if piped else None
    )


def styled(text: str, style: str = "") -> "Text":
    from rich.text import Text

    return Text(printable(text), style=style)


def say(text: str = "", style: str = "", *, stderr: bool = False) -> None:
    console(stderr=stderr).print(styled(text, style), soft_wrap=True)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))
