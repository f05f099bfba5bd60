import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from sparkctl.cli import options
from sparkctl.cli.output import say
from sparkctl.cli.selecting import selection

if TYPE_CHECKING:
    from sparkctl.cli.views.progress import View

Yes = Annotated[
    bool, typer.Option("--yes", "-y", help="Remove patch sets that the playbook no longer lists.")
]
Accept = Annotated[
    list[str] | None,
    typer.Option("--accept", metavar="CHECK", help="Let this check's failure through."),
]
Check = Annotated[bool, typer.Option("--check", "-C", help="Only plan.")]


def rollout(
    playbook: options.Playbook = None,
    hosts: options.Hosts = None,
    inventory: options.Inventory = None,
    extra_vars: options.ExtraVars = None,
    yes: Yes = False,
    accept: Accept = None,
    check: Check = False,
    diff: options.Diff = False,
    overwrite: options.Overwrite = False,
    restart: options.Restart = False,
    forks: options.Forks = None,
    verbose: options.Verbose = 0,
    as_json: options.Json = False,
) -> None:
    """Plan on every host, then wave by wave: swap, restart, check, commit."""
    from sparkctl import api
    from sparkctl.cli.views.progress import watching
    from sparkctl.cli.views.report import finish

    chosen = selection(playbook, hosts, inventory, extra_vars, forks)
    accepted = [name.strip() for names in accept or () for name in names.split(",")]
    with watching(verbose, brief=check) as view:
        run = (
            api.plan
            if check
            else partial(api.rollout, yes=yes or partial(_ask, view), accept=accepted)
        )
        report = run(chosen, diff=diff, overwrite=overwrite, restart=restart, observer=view)
    finish(report, as_json, verbose)


def _ask(view: "View", removals: Mapping[str, Sequence[str]]) -> bool:
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    with view.paused():
        for host, names in removals.items():
            say(f"{host} has {', '.join(names)}, which the playbook no longer lists", stderr=True)
        print("Remove? [y/N] ", end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")
