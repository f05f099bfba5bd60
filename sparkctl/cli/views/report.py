"""A finished run: what became of each host, why, and what to do next."""

from collections.abc import Mapping, Sequence
from textwrap import indent
from typing import Any

from sparkctl import patching
from sparkctl.api import Answers, Exit, Failure, HostReport, Report
from sparkctl.checks import Verdict
from sparkctl.checks.causes import split_prefix
from sparkctl.cli.output import say, screen_width
from sparkctl.cli.views.layout import show_columns, show_prose
from sparkctl.cli.views.patchsets import show_diff, show_off_record, show_outcomes
from sparkctl.deploy.results import Outcome
from sparkctl.release.keys import Difference
from sparkctl.release.suspects import Suspect
from sparkctl.report import summary
from sparkctl.report.summary import TONES, Tone, died, excerpt_of
from sparkctl.report.timeline import Track, tracks_of
from sparkctl.text import duration

_LOG_LINES = 8
_MAX_SHOWN_SINGLY = 4
_OUTCOMES_WITHOUT_RELEASE = ("untouched", "unchanged", "verified", "failed")
_FILE_SIGNS = {"add": "+", "change": "~", "delete": "-"}
VERDICT_STYLES = {"pass": "green", "fail": "red", "inconclusive": "yellow", "skipped": "dim"}
TONE_STYLES: dict[Tone, str] = {
    "good": "green",
    "change": "cyan",
    "warn": "yellow",
    "bad": "red",
    "idle": "dim",
}


def show_report(report: Report, verbose: int) -> None:
    show_hosts(report, verbose)
    show_summary(report)


def show_hosts(report: Report, verbose: int) -> None:
    singly = verbose or len(report.hosts) <= _MAX_SHOWN_SINGLY
    groups = summary.group_hosts(
        report, summary.by_everything if singly else summary.by_all_but_figures
    )
    tracks, diffs_shown = tracks_of(report), dict[str, str]()
    planning = report.command == "plan"
    for names in groups:
        host = report.hosts[names[0]]
        _show_title(names, host)
        _show_times(tracks[names[0]])
        if host.outcome not in _OUTCOMES_WITHOUT_RELEASE or planning or verbose:
            _show_release(host, files=planning or bool(verbose))
            _show_diff(names[0], host.diff, diffs_shown)
        show_verdicts(host.checks, indent=2)
        if host.checks and len(names) > 1 and not singly:
            show_prose("  ", f"The figures are those of {names[0]}; -v shows each host's.", "dim")
        _show_problems(host, verbose)
        say()


def show_summary(report: Report, *, stderr: bool = False) -> None:
    ending = ", interrupted" if report.interrupted else ""
    line = f"{report.command}: {summary.tally(report)} in {duration(report.seconds)}"
    style = "" if report.exit_code == Exit.OK else TONE_STYLES[summary.headline(report)[1]]
    say(line + ending, f"bold {style}", stderr=stderr)
    if report.record and report.exit_code != Exit.OK:
        say(f"record: {report.record}", "dim", stderr=stderr)
        if any(host.log for host in report.hosts.values()):
            text = f"It holds the failed start's log: `sparkctl runs {report.id} -v` shows it."
            say(text, "dim", stderr=stderr)


def _show_title(names: list[str], host: HostReport) -> None:
    many = len(names) > _MAX_SHOWN_SINGLY
    title = [
        (f"{len(names)} hosts: " if many else f"{', '.join(names)}: ", "bold"),
        (summary.outcome_text(host.outcome), outcome_style(host.outcome)),
    ]
    if release := summary.release_text(host):
        title.append((", " if host.outcome == "would-change" else "; ", ""))
    show_prose(title, release, hang=2)
    if many:
        show_prose("  ", ", ".join(names), "bold")


def show_differences(differences: Mapping[str, Difference], margin: str) -> None:
    for key, change in differences.items():
        sign = "+" if change.before is None else "-" if change.after is None else "~"
        sides = " -> ".join(side for side in (change.before, change.after) if side is not None)
        show_prose(f"{margin}{sign} ", f"{key}: {sides}")


def _show_release(host: HostReport, *, files: bool) -> None:
    unlisted = host.removes if host.outcome == "would-change" else []
    told_below = {f"patchsets.{name}" for name in (*host.patchsets, *unlisted)}
    show_differences({k: it for k, it in host.differences.items() if k not in told_below}, "  ")
    outcomes = [
        patching.Outcome(name, p.version, p.state, p.detail) for name, p in host.patchsets.items()
    ]
    show_outcomes(outcomes, margin="  ")
    for name in unlisted:
        show_prose("  ", f"{name} is not in the playbook: a rollout removes it", "yellow")
    show_off_record(host.off_record, margin="  ")
    for path, how in host.files.items() if files else ():
        say(f"  {_FILE_SIGNS[how]} {path}")


def _show_diff(name: str, diff: str, shown: dict[str, str]) -> None:
    if not diff:
        return
    if (first := shown.setdefault(diff, name)) == name:
        show_diff(diff)
    else:
        say(f"  The diff is that of {first}.", "dim")


def _show_times(track: Track) -> None:
    totals = track.seconds_by_phase()
    if "restart" in totals:
        long = [(phase, seconds) for phase, seconds in totals.items() if seconds >= 0.05]
        times = ", ".join(f"{phase} {duration(seconds)}" for phase, seconds in long)
        show_prose("  ", times, "dim")


def _show_problems(host: HostReport, verbose: int) -> None:
    for warning in host.warnings:
        show_prose("  ", f"warning: {warning}", "yellow")
    if lines := host.log if verbose else _crash_log(host):
        say(indent("\n".join(lines), "  | ", lambda _: True), "dim")
    for problem in host.problems:
        if not summary.repeats_verdicts(problem, host):
            show_prose("  ", f"error ({problem.step}): {problem.message}", "red")
        if problem.hint:
            show_prose("  ", problem.hint)
    show_suspects(host.suspects)
    if summary.is_worth_bisecting(host):
        show_prose("  ", summary.BISECT)
    if host.outcome in summary.NEXT_STEPS:
        show_prose("  ", summary.NEXT_STEPS[host.outcome])


def show_suspects(suspects: Sequence[Suspect]) -> None:
    for suspect in suspects:
        show_prose("  ", f"suspect: {suspect.key}: {suspect.why}", "yellow")


def _crash_log(host: HostReport) -> list[str]:
    """The log of a server that lives, and only failed a check, explains nothing."""
    excerpt = excerpt_of(host, before=_LOG_LINES - 1, after=0)
    return [split_prefix(host.log[n])[1] for n in excerpt.lines] if died(host) else []


def show_failures(answers: Answers[Any]) -> None:
    for host, answer in answers.hosts.items():
        if isinstance(answer, Failure):
            say(f"{host}: error: {answer.error}", "red", stderr=True)
            if answer.hint:
                say(answer.hint, stderr=True)


def show_verdicts(verdicts: Sequence[Verdict], indent: int, *, tables: bool = True) -> None:
    name_width = max((len(verdict.check) for verdict in verdicts), default=0)
    outcome_width = max((len(verdict.outcome) for verdict in verdicts), default=0)
    for verdict in verdicts:
        style = "yellow" if verdict.warning else VERDICT_STYLES[verdict.outcome]
        name = (f"{'':{indent}}{verdict.check:{name_width}}  ", "")
        outcome = (f"{verdict.outcome:{outcome_width}}  ", style)
        show_prose([name, outcome], verdict.summary, "red" if verdict.blocking else "")
    if tables:
        _show_figures(verdicts, indent + 2)
        for example in (example for verdict in verdicts for example in verdict.examples):
            show_prose(" " * (indent + 2), f"{example.source}: {example.problem}")
            for title, text in (
                ("prompt", example.prompt),
                ("before", example.before),
                ("after", example.after),
            ):
                if text:
                    show_prose(f"{'':{indent + 4}}{title:8}", text, "dim")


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


def outcome_style(outcome: Outcome) -> str:
    return TONE_STYLES[TONES[outcome]]
