from typing import TYPE_CHECKING

import typer

from sparkctl.cli import options
from sparkctl.cli.output import print_json, say
from sparkctl.cli.selecting import selection
from sparkctl.errors import Exit

if TYPE_CHECKING:
    from sparkctl.api import Status


def status(
    playbook: options.Playbook = None,
    hosts: options.Hosts = None,
    inventory: options.Inventory = None,
    extra_vars: options.ExtraVars = None,
    forks: options.Forks = None,
    verbose: options.Verbose = 0,
    as_json: options.Json = False,
) -> None:
    """Show each host's release, drift and health."""
    from sparkctl import api
    from sparkctl.cli.views.layout import show_columns
    from sparkctl.cli.views.report import show_failures

    answers = api.status(selection(playbook, hosts, inventory, extra_vars, forks))
    if as_json:
        print_json(answers.to_json())
    else:
        rows = [_row(host, found) for host, found in answers.found.items()]
        show_columns(("HOST", "RELEASE", "VLLM", "SERVER", "FILES", "PATCH SETS"), rows)
        for host, found in answers.found.items():
            for note in _notes(found, verbose):
                say(f"{host}: {note}", "red" if found.needs_attention else "yellow")
        show_failures(answers)
    if any(found.needs_attention for found in answers.found.values()):
        raise typer.Exit(Exit.NEEDS_PERSON)
    raise typer.Exit(answers.exit_code)


def _row(host: str, found: "Status") -> list[tuple[str, str]]:
    if found.healthy:
        server = ("healthy", "green")
    elif found.running:
        server = ("running", "green") if found.healthy is None else ("not answering", "yellow")
    else:
        server = ("down", "red")
    if found.pending:
        files = ("pending", "yellow")
    elif found.release == "unknown":
        files = ("patched", "red")
    else:
        files = ("drift", "red") if found.drift else ("intact", "")
    names = " ".join(found.patchsets) or "-"
    version = found.vllm_version or "-"
    return [(host, "bold"), (found.release, ""), (version, ""), server, files, (names, "")]


def _notes(found: "Status", verbose: int) -> list[str]:
    notes = [
        *found.notes,
        found.holder,
        f"its state is in {found.state_dir}" if verbose else None,
    ]
    return [*filter(None, notes)]
