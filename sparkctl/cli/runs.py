import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sparkctl.cli import options
from sparkctl.cli.output import print_json, say, warn
from sparkctl.errors import BadInput

if TYPE_CHECKING:
    from sparkctl.api import Report

Name = Annotated[
    str | None,
    typer.Argument(
        metavar="RUN",
        help="An id, a record's path, 'last', or a command for its last run.",
        show_default=False,
    ),
]
Count = Annotated[int, typer.Option("--count", "-n", min=1, metavar="N", help="Runs to list.")]


def runs(
    name: Name = None,
    count: Count = 20,
    page: options.Page = None,
    diff: options.Diff = False,
    verbose: options.Verbose = 0,
    as_json: options.Json = False,
) -> None:
    """List the project's past runs, or show one again. Contacts no host."""
    from sparkctl import api
    from sparkctl.cli.views.run import ReportOptions, print_report
    from sparkctl.report.files import PAGE, Destination

    if name is None and not page:
        _list(count, as_json)
        return
    report = api.load_run("last" if name is None else name)
    if page:
        Destination(page, PAGE).write(api.to_html(report))
    if page and not as_json:
        say(f"Wrote {page}: the {report.command} of {_when(report)}.")
    else:
        print_report(report, ReportOptions(verbose=verbose, as_json=as_json, page=page, diff=diff))


def _list(count: int, as_json: bool) -> None:
    from sparkctl.cli.views.layout import show_columns
    from sparkctl.report import records

    reports = []
    for entry in records.entries(Path())[:count]:
        try:
            reports.append(entry.read())
        except BadInput as error:
            warn(error.message)
    if as_json:
        print_json({"runs": [*map(_summary, reports)]})
    elif reports:
        show_columns(("RUN", "STARTED", "COMMAND", "TOOK", "EXIT", "HOSTS"), [*map(_row, reports)])
    else:
        say(f"{records.FOLDER} has no records.")


def _summary(report: "Report") -> dict[str, object]:
    document = report.to_json()
    del document["events"]
    return document | {"hosts": {name: host.outcome for name, host in report.hosts.items()}}


def _row(report: "Report") -> list[tuple[str, str]]:
    from sparkctl.cli.views.report import TONE_STYLES
    from sparkctl.report.summary import headline, tally
    from sparkctl.text import duration

    style = TONE_STYLES[headline(report)[1]]
    command = " ".join(filter(None, [report.command, report.playbook]))
    plain = [(text, "") for text in (report.id, _when(report), command, duration(report.seconds))]
    return [*plain, (str(report.exit_code.value), style), (tally(report), style)]


def _when(report: "Report") -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(report.started_at))
