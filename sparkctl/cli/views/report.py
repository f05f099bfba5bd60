"""A finished run: what became of each host, why, and what to do next."""

from textwrap import indent

from sparkctl.api import Exit, HostReport, Report
from sparkctl.checks.causes import split_prefix
from sparkctl.cli.output import say
from sparkctl.cli.views.outcomes import show_diff, show_off_record, show_outcomes
from sparkctl.cli.views.prose import show_prose
from sparkctl.cli.views.tones import TONE_STYLES, outcome_style
from sparkctl.cli.views.verdicts import show_verdicts
from sparkctl.patching import Outcome
from sparkctl.report import likeness, wording
from sparkctl.report.excerpt import died, excerpt_of
from sparkctl.report.timeline import Track, tracks_of

_LOG_LINES = 8
_MOST_TOLD_APART = 4
_RELEASE_GOES_UNSAID = ("untouched", "unchanged", "verified", "failed")
_FILE_SIGNS = {"add": "+", "change": "~", "delete": "-"}


def show_report(report: Report, verbose: int) -> None:
    apart = verbose or len(report.hosts) <= _MOST_TOLD_APART
    groups = likeness.grouped(report, likeness.everything if apart else likeness.all_but_figures)
    tracks, diffs_shown = tracks_of(report), dict[str, str]()
    planning = report.command == "plan"
    for names in groups:
        host = report.hosts[names[0]]
        _show_title(names, host)
        _show_times(tracks[names[0]])
        if host.outcome not in _RELEASE_GOES_UNSAID or planning or verbose:
            _show_release(host, files=planning or bool(verbose))
            _show_diff(names[0], host.diff, diffs_shown)
        show_verdicts(host.checks, indent=2)
        if host.checks and len(names) > 1 and not apart:
            show_prose("  ", f"The figures are those of {names[0]}; -v shows each host's.", "dim")
        _show_trouble(host, verbose)
        say()
    show_summary(report)


def show_summary(report: Report, *, stderr: bool = False) -> None:
    ending = ", interrupted" if report.interrupted else ""
    line = f"{report.command}: {wording.tally(report)} in {wording.duration(report.seconds)}"
    style = "" if report.exit_code == Exit.OK else TONE_STYLES[wording.headline(report)[1]]
    say(line + ending, f"bold {style}", stderr=stderr)
    if report.record and report.exit_code != Exit.OK:
        say(f"record: {report.record}", "dim", stderr=stderr)
        if any(host.log for host in report.hosts.values()):
            text = f"It holds the failed start's log: `sparkctl runs {report.id} -v` shows it."
            say(text, "dim", stderr=stderr)


def _show_title(names: list[str], host: HostReport) -> None:
    many = len(names) > _MOST_TOLD_APART
    title = [
        (f"{len(names)} hosts: " if many else f"{', '.join(names)}: ", "bold"),
        (wording.spelt(host.outcome), outcome_style(host.outcome)),
    ]
    if standing := wording.standing(host):
        title.append((", " if host.outcome == "would-change" else "; ", ""))
    show_prose(title, standing, hang=2)
    if many:
        show_prose("  ", ", ".join(names), "bold")


def _show_release(host: HostReport, *, files: bool) -> None:
    outcomes = [Outcome(name, p.version, p.state, p.detail) for name, p in host.patchsets.items()]
    show_outcomes(outcomes, margin="  ")
    for name in host.removes if host.outcome in ("would-change", "committed") else ():
        fate = "removed" if host.outcome == "committed" else "a rollout removes it"
        show_prose("  ", f"{name} is not in the playbook: {fate}", "yellow")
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
        times = ", ".join(f"{phase} {wording.duration(seconds)}" for phase, seconds in long)
        show_prose("  ", times, "dim")


def _show_trouble(host: HostReport, verbose: int) -> None:
    for warning in host.warnings:
        show_prose("  ", f"warning: {warning}", "yellow")
    if lines := host.log if verbose else _last_words(host):
        say(indent("\n".join(lines), "  | ", lambda _: True), "dim")
    for problem in host.problems:
        if not wording.repeats_verdicts(problem, host):
            show_prose("  ", f"error ({problem.step}): {problem.message}", "red")
        if problem.hint:
            show_prose("  ", problem.hint)
    if host.outcome in wording.NEXT_STEPS:
        show_prose("  ", wording.NEXT_STEPS[host.outcome])


def _last_words(host: HostReport) -> list[str]:
    """The log of a server that lives, and only failed a check, explains nothing."""
    excerpt = excerpt_of(host, before=_LOG_LINES - 1, after=0)
    return [split_prefix(host.log[n])[1] for n in excerpt.lines] if died(host) else []
