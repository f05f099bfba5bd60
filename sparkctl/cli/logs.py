from typing import Annotated

import typer

from sparkctl.cli import options
from sparkctl.cli.output import print_json, say
from sparkctl.cli.selecting import selection

Lines = Annotated[
    int,
    typer.Option(
        "--lines", "--tail", "-n", min=1, max=100_000, metavar="N", help="Lines for each host."
    ),
]
Grep = Annotated[
    str | None,
    typer.Option("--grep", "-g", metavar="REGEX", help="Search the whole log of this start."),
]
# Scripts pass it to every command.
Unused = Annotated[int, typer.Option("--verbose", "-v", count=True, hidden=True)]


def logs(
    playbook: options.Playbook = None,
    hosts: options.Hosts = None,
    inventory: options.Inventory = None,
    extra_vars: options.ExtraVars = None,
    lines: Lines = 200,
    grep: Grep = None,
    forks: options.Forks = None,
    _verbose: Unused = 0,
    as_json: options.Json = False,
) -> None:
    """Show the end of the latest start's serve log."""
    from sparkctl import api
    from sparkctl.cli.views.report import show_failures

    chosen = selection(playbook, hosts, inventory, extra_vars, forks)
    answers = api.logs(chosen, lines=lines, grep=grep)
    if as_json:
        print_json(answers.to_json())
    else:
        for host, log in answers.found.items():
            prefix = f"{host} | " if len(answers.hosts) > 1 else ""
            if log.lines:
                say("\n".join(prefix + line for line in log.lines))
            else:
                nothing = f"no line of its log matches {grep!r}" if grep else "its log is empty"
                say(f"{host}: {nothing}", "dim", stderr=True)
        show_failures(answers)
    raise typer.Exit(answers.exit_code)
