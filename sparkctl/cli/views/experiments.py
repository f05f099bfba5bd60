"""The answers of `compare` and `bisect`."""

from collections.abc import Sequence

from sparkctl.api import Report
from sparkctl.cli.output import say
from sparkctl.cli.views.layout import show_columns, show_prose
from sparkctl.cli.views.report import TONE_STYLES, show_differences, show_suspects, show_verdicts
from sparkctl.deploy.results import Attempt, Candidate
from sparkctl.report import comparison
from sparkctl.text import counted

_ATTEMPT_STYLES = {"fails": "red", "passes": "green", "skipped": "dim"}


def show_answer(report: Report, verbose: int) -> None:
    """Nothing, for the report of any other command."""
    for name, candidate in report.candidates.items():
        _show_candidate(name, candidate, verbose)
    if report.candidates:
        for host, reference in report.references.items():
            text = f"{reference.hardware}. {comparison.drift_text(reference)}"
            show_prose(f"{host}: ", text, "dim", hang=2)
        show_prose("", comparison.sentence(report), "bold")
        say()
    if report.attempts:
        _show_attempts(report.attempts)
        say(f"{counted(report.starts, 'start')} in all", "dim")
        if report.finding:
            show_prose("", report.finding, "bold")
        say()


def _show_candidate(name: str, candidate: Candidate, verbose: int) -> None:
    style = TONE_STYLES[comparison.TONES[candidate.verdict]]
    title = [(f"{name}: ", "bold"), (candidate.verdict, style), ("; ", "")]
    show_prose(title, candidate.summary, hang=2)
    show_differences(candidate.differences, "  ")
    show_suspects(candidate.suspects)
    rows = []
    for figure in candidate.figures:
        tone = comparison.tone_of(figure, candidate)
        *cells, interval = figure.row.cells()
        styled = [(text, "" if tone == "idle" else TONE_STYLES[tone]) for text in cells]
        rows.append([*styled, (interval * (figure.low != figure.high), "dim")])
    show_columns(("", "reference", "candidate", "change", "95% interval"), rows, indent=2)
    if candidate.verdict != "broken":
        told = [each for each in candidate.checks if verbose or each.outcome != "skipped"]
        show_verdicts(told, indent=2, tables=False)
    say()


def _show_attempts(attempts: Sequence[Attempt]) -> None:
    for attempt in attempts:
        lead = [(f"{attempt.outcome:9}", _ATTEMPT_STYLES[attempt.outcome])]
        show_prose(lead, ", ".join(attempt.changes))
        if attempt.outcome == "skipped":
            show_prose(" " * 9, attempt.summary, "dim")
