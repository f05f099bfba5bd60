"""Sentences under a margin. A terminal gets them wrapped; a pipe gets whole lines, for `grep`."""

import textwrap

from rich.text import Text

from sparkctl.cli.output import console, styled
from sparkctl.text import printable

_WIDEST = 120
_NARROWEST = 32
_STEP_IN = 4


def show_prose(lead: Text | str, text: str, style: str = "", *, hang: int | None = None) -> None:
    """Further lines begin where the first does, after `lead`, or else in column `hang`."""
    lead = styled(lead) if isinstance(lead, str) else lead
    hang = lead.cell_len if hang is None else hang
    screen, first, lines = console(), lead.cell_len, printable(text).split("\n")
    if screen.is_terminal:
        width = min(screen.width, _WIDEST)
        if hang > width - _NARROWEST:
            hang = min(hang, _STEP_IN)
        lines = [
            part
            for n, line in enumerate(lines)
            for part in _wrapped(line, width, hang if n else first, hang)
        ]
    shown = lead + styled(("\n" + " " * hang).join(lines), style)
    shown.rstrip()
    screen.print(shown, soft_wrap=True)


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
