from functools import partial
from typing import Annotated

import typer

from sparkctl.cli import options
from sparkctl.cli.selecting import selection

To = Annotated[
    str | None,
    typer.Option("--to", metavar="RELEASE", help="An id from `sparkctl history`, or 'stock'."),
]
# Scripts pass it to every changing command.
Yes = Annotated[bool, typer.Option("--yes", "-y", hidden=True)]


def rollback(
    playbook: options.Playbook = None,
    hosts: options.Hosts = None,
    inventory: options.Inventory = None,
    extra_vars: options.ExtraVars = None,
    to: To = None,
    diff: options.Diff = False,
    overwrite: options.Overwrite = False,
    _yes: Yes = False,
    page: options.Page = None,
    forks: options.Forks = None,
    verbose: options.Verbose = 0,
    as_json: options.Json = False,
) -> None:
    """Return to the previous release, from each host's own copy."""
    from sparkctl import api
    from sparkctl.cli.views.run import ReportOptions, run_and_report

    chosen = selection(playbook, hosts, inventory, extra_vars, forks)
    reporting = ReportOptions(verbose=verbose, as_json=as_json, page=page, diff=diff)
    run = partial(api.rollback, chosen, to=to, diff=reporting.needs_diff, overwrite=overwrite)
    run_and_report(lambda view: run(observer=view), reporting, brief=False)
