from collections.abc import Sequence

from sparkctl.checks import Verdict
from sparkctl.cli.output import console, styled
from sparkctl.cli.views.columns import show_columns

STYLES = {"pass": "green", "fail": "red", "inconclusive": "yellow", "skipped": "dim"}


def show_verdicts(verdicts: Sequence[Verdict], indent: int, *, tables: bool = True) -> None:
    name_width = max((len(verdict.check) for verdict in verdicts), default=0)
    outcome_width = max((len(verdict.outcome) for verdict in verdicts), default=0)
    hanging = "\n" + " " * (indent + name_width + outcome_width + 4)
    for verdict in verdicts:
        style = "yellow" if verdict.warning else STYLES[verdict.outcome]
        line = styled(f"{'':{indent}}{verdict.check:{name_width}}  ")
        line += styled(f"{verdict.outcome:{outcome_width}}  ", style)
        console().print(line + styled(verdict.summary.replace("\n", hanging)), soft_wrap=True)
    rows = [row for verdict in verdicts for row in verdict.rows] if tables else []
    cells = [[(cell, "") for cell in row.cells()] for row in rows]
    show_columns(("", "before", "after", "change", ""), cells, indent + 2)
