"""A table that is never wrapped or cut, so that `grep` and `awk` work on it."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.text import Text

from sparkctl.cli.output import console, styled

Cell = tuple[str, str]
"""Its text and its style."""


def show_columns(header: Sequence[str], rows: Sequence[Sequence[Cell]], indent: int = 0) -> None:
    if not rows:
        return
    table = [[styled(title, "dim") for title in header], *([styled(*c) for c in r] for r in rows)]
    widths = [max(cell_len(cell.plain) for cell in column) for column in zip(*table, strict=True)]
    lines = []
    for row in table:
        for cell, width in zip(row, widths, strict=True):
            cell.pad_right(width - cell_len(cell.plain))
        lines.append(Text(" " * indent) + Text("  ").join(row))
        lines[-1].rstrip()
    console().print(Text("\n").join(lines), soft_wrap=True)
