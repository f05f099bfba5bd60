from collections.abc import Sequence

from sparkctl.checks import Verdict
from sparkctl.cli.output import console, styled
from sparkctl.cli.views.columns import show_columns
from sparkctl.cli.views.prose import show_prose

STYLES = {"pass": "green", "fail": "red", "inconclusive": "yellow", "skipped": "dim"}
_HEADER = ("", "before", "after", "change", "")


def show_verdicts(verdicts: Sequence[Verdict], indent: int, *, tables: bool = True) -> None:
    name_width = max((len(verdict.check) for verdict in verdicts), default=0)
    outcome_width = max((len(verdict.outcome) for verdict in verdicts), default=0)
    for verdict in verdicts:
        style = "yellow" if verdict.warning else STYLES[verdict.outcome]
        lead = styled(f"{'':{indent}}{verdict.check:{name_width}}  ")
        lead += styled(f"{verdict.outcome:{outcome_width}}  ", style)
        show_prose(lead, verdict.summary, "red" if verdict.blocking else "")
    if tables:
        _show_figures(verdicts, indent + 2)


def _show_figures(verdicts: Sequence[Verdict], indent: int) -> None:
    """Columns that say nothing are left out, and so are the last ones of a narrow terminal."""
    rows = [(row, verdict) for verdict in verdicts for row in verdict.rows]
    table = [row.cells() for row, _ in rows]
    compared = any(row.before is not None for row, _ in rows)
    columns = [0, 1, 2, 3, 4] if compared else [0, 2, 4]
    widths = [max(map(len, column)) + 2 for column in zip(_HEADER, *table, strict=True)]
    while columns[-1] > 2 and indent + sum(widths[n] for n in columns) - 2 > console().width:
        columns.pop()
    header = [_HEADER[n] if compared or n != 2 else "measured" for n in columns]
    cells = [
        [(texts[n], "red" if verdict.blocking else "") for n in columns]
        for texts, (_, verdict) in zip(table, rows, strict=True)
    ]
    show_columns(header, cells, indent)
