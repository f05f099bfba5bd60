import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from sparkctl.cli import options
from sparkctl.cli.output import is_terminal, say, write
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
Upgrade = Annotated[
    bool, typer.Option("--upgrade", help="Move on to the newest image, packages and weights.")
]
Check = Annotated[bool, typer.Option("--check", "--dry-run", "-C", help="Only plan.")]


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
    no_way_back: options.NoWayBack = False,
    upgrade: Upgrade = False,
    page: options.Page = None,
    forks: options.Forks = None,
    verbose: options.Verbose = 0,
    as_json: options.Json = False,
) -> None:
    """Put the playbook's release on its hosts, or roll back.

    It plans on every host, then goes wave by wave: restart, check, commit.
    """
    from sparkctl import api
    from sparkctl.cli.views.run import ReportOptions, run_and_report

    chosen = selection(playbook, hosts, inventory, extra_vars, forks)
    accepted = [name.strip() for names in accept or () for name in names.split(",")]
    reporting = ReportOptions(verbose=verbose, as_json=as_json, page=page, diff=diff)

    def run(view: "View") -> api.Report:
        command = (
            api.plan
            if check
            else partial(
                api.rollout, yes=yes or partial(_ask, view), accept=accepted, upgrade=upgrade
            )
        )
        return command(
            chosen,
            diff=reporting.needs_diff,
            overwrite=overwrite,
            restart=restart,
            no_way_back=no_way_back,
            observer=view,
        )

    run_and_report(run, reporting, brief=check)


def _ask(view: "View", removals: Mapping[str, Sequence[str]]) -> bool:
    if not (sys.stdin.isatty() and is_terminal(stderr=True)):
        return False
    hosts_with: dict[str, list[str]] = {}
    for host, names in removals.items():
        hosts_with.setdefault(", ".join(names), []).append(host)
    with view.paused():
        for listed, hosts in hosts_with.items():
            text = f"The playbook no longer lists {listed}, which is on {', '.join(hosts)}."
            say(text, "yellow", stderr=True)
        return _answer("Remove it, and restart? [y/N] ") in (b"y", b"yes")


def _answer(question: str) -> bytes:
    line = b""
    try:
        write(question, stderr=True)
        with suppress(OSError):  # the terminal was closed
            line = sys.stdin.buffer.readline()
    finally:
        if not line.endswith(b"\n"):  # Ctrl-C or Ctrl-D
            say(stderr=True)
    return line.strip().lower()
