from typing import Annotated

import typer

from sparkctl.cli import options
from sparkctl.cli.selecting import selection

Vary = Annotated[
    str | None,
    typer.Option(
        metavar="KEY=A,B,C", help="Find the first bad one of these versions or images instead."
    ),
]


def bisect(
    playbook: options.Playbook = None,
    vary: Vary = None,
    hosts: options.Hosts = None,
    inventory: options.Inventory = None,
    extra_vars: options.ExtraVars = None,
    at_once: options.AtOnce = None,
    page: options.Page = None,
    forks: options.Forks = None,
    verbose: options.Verbose = 0,
    as_json: options.Json = False,
) -> None:
    """Find the fewest of a playbook's changes that fail. Restarts, and commits nothing."""
    from sparkctl import api
    from sparkctl.cli.views.run import ReportOptions, run_and_report

    chosen = selection(playbook, hosts, inventory, extra_vars, forks)
    run_and_report(
        lambda view: api.bisect(chosen, vary=vary, at_once=at_once, observer=view),
        ReportOptions(verbose=verbose, as_json=as_json, page=page),
        brief=False,
    )
