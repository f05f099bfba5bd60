from typing import Annotated

import typer

from sparkctl.cli import options
from sparkctl.cli.selecting import selection

Remove = Annotated[
    bool, typer.Option("--remove", help="Also remove the boot entry, and the venvs and images.")
]


def stop(
    playbook: options.Playbook = None,
    hosts: options.Hosts = None,
    inventory: options.Inventory = None,
    extra_vars: options.ExtraVars = None,
    remove: Remove = False,
    forks: options.Forks = None,
    verbose: options.Verbose = 0,
    as_json: options.Json = False,
) -> None:
    """Free the GPU, across reboots too, until `start` or a rollout."""
    from sparkctl import api
    from sparkctl.cli.views.run import ReportOptions, run_and_report

    chosen = selection(playbook, hosts, inventory, extra_vars, forks)
    reporting = ReportOptions(verbose=verbose, as_json=as_json)
    run_and_report(
        lambda view: api.stop(chosen, remove=remove, observer=view), reporting, brief=False
    )


def start(
    playbook: options.Playbook = None,
    hosts: options.Hosts = None,
    inventory: options.Inventory = None,
    extra_vars: options.ExtraVars = None,
    forks: options.Forks = None,
    verbose: options.Verbose = 0,
    as_json: options.Json = False,
) -> None:
    """Start the committed release, from each host's own copy."""
    from sparkctl import api
    from sparkctl.cli.views.run import ReportOptions, run_and_report

    chosen = selection(playbook, hosts, inventory, extra_vars, forks)
    reporting = ReportOptions(verbose=verbose, as_json=as_json)
    run_and_report(lambda view: api.start(chosen, observer=view), reporting, brief=False)
