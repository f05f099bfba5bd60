"""Tables and paragraphs. Only a terminal gets text wrapped, so that `grep` works on a pipe."""

import textwrap
from collections.abc import Sequence

from sparkctl.cli.output import Span, screen_width, show
from sparkctl.text import printable

_WIDEST = 120
_NARROWEST = 32
_STEP_IN = 4


def show_columns(header: Sequence[str], rows: Sequence[Sequence[Span]], indent: int = 0) -> None:
    """A table that is never wrapped or cut."""
    if not rows:
        return
    table = [[(title, "dim") for title in header], *rows]
    widths = [max(cells_in(text) for text, _ in column) for column in zip(*table, strict=True)]
    spans: list[Span] = []
    for row in table:
        gap = indent
        for (text, style), width in zip(row, widths, strict=True):
            if text:
                spans += [(" " * gap, ""), (text, style)]
                gap = 0
            gap += width - cells_in(text) + 2
        spans.append(("\n", ""))
    show(spans[:-1])


def cells_in(text: str) -> int:
    """How wide a terminal shows it."""
    text = printable(text)
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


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
