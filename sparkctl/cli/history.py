import time
from typing import TYPE_CHECKING

import typer

from sparkctl.cli import options
from sparkctl.cli.output import print_json, say
from sparkctl.cli.selecting import selection

if TYPE_CHECKING:
    from sparkctl.commands.status import Entry


def history(
    playbook: options.Playbook = None,
    hosts: options.Hosts = None,
    inventory: options.Inventory = None,
    extra_vars: options.ExtraVars = None,
    forks: options.Forks = None,
    verbose: options.Verbose = 0,
    as_json: options.Json = False,
) -> None:
    """List each host's releases, newest first. -v shows the evidence of all of them."""
    from sparkctl import api
    from sparkctl.cli.views.layout import show_prose
    from sparkctl.cli.views.report import show_differences, show_failures, show_verdicts

    answers = api.history(selection(playbook, hosts, inventory, extra_vars, forks))
    if as_json:
        print_json(answers.to_json())
    else:
        for host, found in answers.found.items():
            say(host if found.releases else f"{host}: stock, never changed", "bold")
            for age, entry in enumerate(found.releases):
                show_prose("  " if age else "* ", _headline(entry), hang=16)
                show_differences(entry.differences, "    ")
                if verbose or not age:
                    show_verdicts(entry.checks, indent=4, tables=bool(verbose))
        show_failures(answers)
    raise typer.Exit(answers.exit_code)


def _headline(entry: "Entry") -> str:
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(entry.committed_at))
    what = f"vLLM {entry.vllm_version}  {' '.join(entry.patchsets)}"
    return f"{entry.release:12}  {when}  {entry.action:8}  {entry.by}  {what}"
