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
    forks: options.Forks = None,
    verbose: options.Verbose = 0,
    as_json: options.Json = False,
) -> None:
    """Return to the previous release, from each host's own copy."""
    from sparkctl import api
    from sparkctl.cli.views.progress import watching
    from sparkctl.cli.views.report import finish

    chosen = selection(playbook, hosts, inventory, extra_vars, forks)
    with watching(verbose) as view:
        report = api.rollback(chosen, to=to, diff=diff, overwrite=overwrite, observer=view)
    finish(report, as_json, verbose)
