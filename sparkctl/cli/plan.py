from functools import partial
from typing import Annotated

import typer

from sparkctl.cli import options
from sparkctl.cli.selecting import selection

Image = Annotated[
    str | None,
    typer.Option("--image", metavar="IMAGE", help="Plan against this Docker image instead."),
]


def plan(
    playbook: options.Playbook = None,
    hosts: options.Hosts = None,
    inventory: options.Inventory = None,
    extra_vars: options.ExtraVars = None,
    diff: options.Diff = False,
    image: Image = None,
    overwrite: options.Overwrite = False,
    restart: options.Restart = False,
    no_way_back: options.NoWayBack = False,
    page: options.Page = None,
    forks: options.Forks = None,
    verbose: options.Verbose = 0,
    as_json: options.Json = False,
) -> None:
    """Show what a rollout would do, and every refusal. Changes nothing."""
    from sparkctl import api
    from sparkctl.cli.views.run import ReportOptions, run_and_report

    chosen = selection(playbook, hosts, inventory, extra_vars, forks)
    reporting = ReportOptions(verbose=verbose, as_json=as_json, page=page, diff=diff)
    run = partial(
        api.plan, chosen, overwrite=overwrite, restart=restart, no_way_back=no_way_back, image=image
    )
    run_and_report(
        lambda view: run(diff=reporting.needs_diff, observer=view), reporting, brief=True
    )
