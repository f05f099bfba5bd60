from collections.abc import Sequence

from sparkctl.checks import Verdict
from sparkctl.cli.output import screen_width
from sparkctl.cli.views.columns import show_columns
from sparkctl.cli.views.prose import show_prose

STYLES = {"pass": "green", "fail": "red", "inconclusive": "yellow", "skipped": "dim"}


def show_verdicts(verdicts: Sequence[Verdict], indent: int, *, tables: bool = True) -> None:
    name_width = max((len(verdict.check) for verdict in verdicts), default=0)
    outcome_width = max((len(verdict.outcome) for verdict in verdicts), default=0)
    for verdict in verdicts:
        style = "yellow" if verdict.warning else STYLES[verdict.outcome]
        name = (f"{'':{indent}}{verdict.check:{name_width}}  ", "")
        outcome = (f"{verdict.outcome:{outcome_width}}  ", style)
        show_prose([name, outcome], verdict.summary, "red" if verdict.blocking else "")
    if tables:
        _show_figures(verdicts, indent + 2)


def _show_figures(verdicts: Sequence[Verdict], indent: int) -> None:
    """A terminal that is too narrow for the table gets a sentence for each row."""
    rows = [(row, "red" if each.blocking else "") for each in verdicts for row in each.rows]
    compared = any(row.before is not None for row, _ in rows)
    header = ("", "before", "after", "change", "") if compared else ("", "measured", "")
    table = [row.cells()[:: 1 if compared else 2] for row, _ in rows]
    widths = [max(map(len, column)) for column in zip(header, *table, strict=True)]
    room = screen_width()
    if room is None or indent + sum(width + 2 for width in widths if width) - 2 <= room:
        cells = [[(text, style) for text in table[n]] for n, (_, style) in enumerate(rows)]
        show_columns(header, cells, indent)
        return
    for row, style in rows:
        name, before, after, change, note = row.cells()
        figures = after if row.before is None else f"{before} -> {after}"
        text = ", ".join(filter(None, [f"{name}: {figures}", change, note]))
        show_prose(" " * indent, text, style, hang=indent + 2)
