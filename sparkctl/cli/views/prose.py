"""Sentences under a margin. A terminal gets them wrapped; a pipe gets whole lines, for `grep`."""

import textwrap
from collections.abc import Sequence

from sparkctl.cli.output import Span, screen_width, show
from sparkctl.cli.views.columns import cells_in
from sparkctl.text import printable

_WIDEST = 120
_NARROWEST = 32
_STEP_IN = 4


def show_prose(
    lead: Sequence[Span] | str, text: str, style: str = "", *, hang: int | None = None
) -> None:
    """Further lines begin where the first does, after `lead`, or else in column `hang`."""
    spans = [(lead, "")] if isinstance(lead, str) else list(lead)
    first, lines = sum(cells_in(part) for part, _ in spans), printable(text).split("\n")
    hang = first if hang is None else hang
    if width := screen_width():
        width = min(width, _WIDEST)
        if hang > width - _NARROWEST:
            hang = min(hang, _STEP_IN)
        lines = [
            part
            for n, line in enumerate(lines)
            for part in _wrapped(line, width, hang if n else first, hang)
        ]
    show([*spans, (("\n" + " " * hang).join(lines).rstrip(), style)])


def _wrapped(line: str, width: int, first: int, hang: int) -> list[str]:
    """A long word stays whole, so that a path can be copied."""
    if first > hang and first + len(line.partition(" ")[0]) > width:
        return ["", *_wrapped(line, width, hang, hang)]
    parts = textwrap.wrap(
        line,
        width,
        initial_indent=" " * first,
        subsequent_indent=" " * hang,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [part[hang if n else first :] for n, part in enumerate(parts)] or [""]
