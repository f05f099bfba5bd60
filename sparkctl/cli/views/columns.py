"""A table that is never wrapped or cut, so that `grep` and `awk` work on it."""

from collections.abc import Sequence

from sparkctl.cli.output import Span, show
from sparkctl.text import printable


def show_columns(header: Sequence[str], rows: Sequence[Sequence[Span]], indent: int = 0) -> None:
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
