"""`sparkctl sandbox up|down`: a fleet on this machine, to try sparkctl without a Spark."""

import signal
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from sparkctl.cli import options
from sparkctl.cli.output import print_json, say, warn

app = typer.Typer(no_args_is_help=True, help="Run a local fleet of real vLLM servers on the CPU.")


class Model(Enum):
    HYBRID = "hybrid"
    SMOLLM2 = "smollm2"


@app.command()
def up(
    count: Annotated[
        int | None, typer.Option(min=1, max=64, metavar="N", help="How many hosts; 2 by default.")
    ] = None,
    model: Annotated[
        Model | None,
        typer.Option(help="A tiny hybrid with random weights (the default), or SmolLM2-135M."),
    ] = None,
    python: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Copy this interpreter's vLLM, and install none."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Start the hosts. They go into inventory/sandbox.yml, as the group `lab`."""
    from sparkctl.cli.views.run import interrupt_on
    from sparkctl.cli.views.steps import step_view
    from sparkctl.sandbox import inventory_file, lifecycle
    from sparkctl.sandbox.layout import SandboxPaths

    # So that a terminated `up` removes what it has started, as it does on Ctrl-C.
    interrupt_on(signal.SIGTERM, signal.SIGHUP)
    layout = SandboxPaths(Path.cwd())
    wanted = lifecycle.UpOptions(count=count, model=model.value if model else None, python=python)
    with step_view() as progress:
        record = lifecycle.up(layout, wanted, progress)
    selector = inventory_file.selecting_arguments(layout, record)
    if as_json:
        document = record.model_dump(mode="json")
        hosts = {host.pop("name"): host for host in document["hosts"]}
        print_json({**document, "inventory": str(layout.inventory), "hosts": hosts})
    else:
        for host in record.hosts:
            say(f"{host.name}  serves {record.model} at {host.url}, SSH on port {host.ssh_port}")
        say(f"Next: sparkctl rollout {selector}", "bold")
    if selector != "--hosts lab":
        warn(f"in this project, `lab` is not just the sandbox; select it with {selector}")


@app.command()
def down(as_json: options.Json = False) -> None:
    """Stop the hosts and remove them. The downloads stay in the cache."""
    from sparkctl.sandbox import lifecycle
    from sparkctl.sandbox.layout import SandboxPaths

    removed = lifecycle.down(SandboxPaths(Path.cwd()))
    if as_json:
        print_json({"removed": removed})
    else:
        say("The sandbox is stopped and removed." if removed else "This project has no sandbox.")
