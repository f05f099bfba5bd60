"""Runs a command with its progress on show, then prints its report and exits with its code."""

import atexit
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

import typer

from sparkctl import api
from sparkctl.api import Interrupted, Refused, Report, SparkctlError
from sparkctl.cli.output import Unprintable, print_json, warn
from sparkctl.cli.views.experiments import show_answer
from sparkctl.cli.views.progress import View, watching
from sparkctl.cli.views.report import show_hosts, show_summary
from sparkctl.report.files import PAGE, Destination

Export = tuple[Destination, Callable[[Report], str]]


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    verbose: int
    as_json: bool
    page: Path | None = None
    diff: bool = False

    @property
    def needs_diff(self) -> bool:
        return self.diff or self.page is not None


def run_and_report(
    run: Callable[[View], Report],
    reporting: ReportOptions,
    *,
    brief: bool,
    exports: Sequence[Export] = (),
) -> NoReturn:
    if reporting.page:
        exports = [*exports, (Destination(reporting.page, PAGE), api.to_html)]
    report = watch(run, reporting.verbose, brief=brief)
    for destination, render in exports:
        try:
            export(destination, render(report))
        except SparkctlError as error:  # there is nothing of that kind to write
            warn(error.message)
    show_and_exit(report, lambda: print_report(report, reporting))


def watch(run: Callable[[View], Report], verbose: int, *, brief: bool = False) -> Report:
    interrupt_on(signal.SIGTERM, signal.SIGHUP)
    try:
        with watching(verbose, brief=brief) as view:
            report = run(view)
    except Interrupted as interrupted:
        report = interrupted.report
    _ignore_hang_ups()
    return report


def show_and_exit(report: Report, show: Callable[[], None]) -> NoReturn:
    try:
        show()
    except Unprintable as error:  # The exit code has to say what became of the hosts.
        warn(error.message)
    raise typer.Exit(report.exit_code)


def export(destination: Destination, text: str) -> None:
    """The exit code says what became of the hosts, so a failure here can't change it."""
    try:
        destination.write(text)
    except Refused as error:
        warn(error.message)


def print_report(report: Report, reporting: ReportOptions) -> None:
    if not reporting.diff:
        hosts = {name: replace(host, diff="") for name, host in report.hosts.items()}
        report = replace(report, hosts=hosts)
    if reporting.as_json:
        print_json(report.to_json())
        if report.exit_code != api.Exit.OK:
            show_summary(report, stderr=True)
    else:
        show_hosts(report, reporting.verbose)
        show_answer(report, reporting.verbose)
        show_summary(report)


def _ignore_hang_ups() -> None:
    """The run is over, so its files and its exit code stand."""
    signal.signal(signal.SIGHUP, lambda *_: None)
    atexit.register(signal.signal, signal.SIGHUP, signal.SIG_IGN)  # Shutdown removes handlers.


def interrupt_on(*numbers: signal.Signals) -> None:
    """So that `timeout` and a closed terminal leave a record too. `nohup` keeps its effect."""
    heard = False

    def interrupt(*_: object) -> None:
        nonlocal heard
        if not heard:  # Both send their signal twice, and the second would cut the record short.
            heard = True
            raise KeyboardInterrupt

    for number in numbers:
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, interrupt)
