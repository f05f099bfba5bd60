"""A finished run: what became of each host, why, and what to do next."""

from collections import Counter
from dataclasses import replace
from textwrap import indent
from typing import NoReturn

import typer

from sparkctl.api import Exit, HostReport, Report
from sparkctl.checks import root_cause
from sparkctl.cli.output import console, print_json, say, styled
from sparkctl.cli.patchset.outcomes import show_diff, show_outcomes
from sparkctl.cli.views.progress import OUTCOME_STYLES, duration
from sparkctl.cli.views.verdicts import show_verdicts
from sparkctl.patching import Outcome

_LOG_LINES = 8
_FILE_SIGNS = {"add": "+", "change": "~", "delete": "-"}
_NEXT = {
    "unknown": "It was lost in mid-change. If it is up, it restores its committed release once the "
    "lease lapses.\n`sparkctl status` tells; `sparkctl rollout` or `sparkctl rollback` settles it.",
    "needs-attention": "`sparkctl status` and `sparkctl logs` tell more. Once the cause is mended, "
    "run `sparkctl rollout` or `sparkctl rollback`.",
}


def finish(report: Report, as_json: bool, verbose: int) -> NoReturn:
    if as_json:
        print_json(report.to_json())
    else:
        show_report(report, verbose)
    raise typer.Exit(report.exit_code)


def show_report(report: Report, verbose: int) -> None:
    alike: dict[str, list[str]] = {}
    for name, host in report.hosts.items():
        alike.setdefault(repr(replace(host, diff=str(hash(host.diff)))), []).append(name)
    for names in alike.values():
        host = report.hosts[names[0]]
        title = styled(f"{', '.join(names)}: ", "bold")
        title += styled(host.outcome.replace("-", " "), OUTCOME_STYLES[host.outcome])
        console().print(title + styled(_standing(host)), soft_wrap=True)
        if host.outcome not in ("untouched", "unchanged") or report.command == "plan" or verbose:
            _show_release(host, files=report.command == "plan" or bool(verbose))
        show_verdicts(host.checks, indent=2)
        _show_trouble(host, verbose)
        say()
    say(_summary(report), "bold" if report.exit_code == Exit.OK else "bold red")


def _standing(host: HostReport) -> str:
    if host.outcome == "would-change":
        return f", {host.before or 'stock'} -> {host.target} ({host.reason})"
    if host.release is None:
        return ""
    state = {True: "runs", False: "is down, with", None: "has"}[host.running]
    was = f", was {host.before}" if host.before != host.release else ""
    return f"; {state} release {host.release}{was}"


def _show_release(host: HostReport, *, files: bool) -> None:
    outcomes = [Outcome(name, p.version, p.state, p.detail) for name, p in host.patchsets.items()]
    show_outcomes(outcomes, margin="  ")
    for name in host.removes:
        say(f"  {name} is not in the playbook: a rollout removes it", "yellow")
    for path in host.off_record:
        say(f"  {path} differs from its wheel's RECORD, and is taken as the base", "yellow")
    for path, how in host.files.items() if files else ():
        say(f"  {_FILE_SIGNS[how]} {path}")
    if host.diff:
        show_diff(host.diff)


def _show_trouble(host: HostReport, verbose: int) -> None:
    for warning in host.warnings:
        say(indent(f"warning: {warning}", "  "), "yellow")
    if lines := host.log if verbose else _around_the_cause(host):
        say(indent("\n".join(lines), "  | ", lambda _: True), "dim")
    shown = {f"{verdict.check}: {verdict.summary}" for verdict in host.checks}
    for problem in host.problems:
        if not all(line in shown for line in problem.message.split("\n")):
            say(indent(f"error ({problem.step}): {problem.message}", "  "), "red")
        if problem.hint:
            say(indent(problem.hint, "  "))
    if host.outcome in _NEXT:
        say(indent(_NEXT[host.outcome], "  "))


def _around_the_cause(host: HostReport) -> list[str]:
    """The log of a server that lives, and only failed a check, explains nothing."""
    if not any(verdict.check == "health" and verdict.blocking for verdict in host.checks):
        return []
    cause = root_cause(host.log)
    end = next((n + 1 for n, line in enumerate(host.log) if cause in line), len(host.log))
    return host.log[max(end - _LOG_LINES, 0) : end]


def _summary(report: Report) -> str:
    counts = Counter(host.outcome.replace("-", " ") for host in report.hosts.values())
    tally = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
    ending = ", interrupted" if report.interrupted else ""
    return f"{report.command}: {tally} in {duration(report.seconds)}{ending}"
