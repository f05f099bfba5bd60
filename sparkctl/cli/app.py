"""The `sparkctl` command. Command modules import their work lazily, to keep `--help` quick."""

import atexit
import gc
import sys
import traceback
from typing import Annotated

import typer

from sparkctl import __version__
from sparkctl.cli import patchset, sandbox
from sparkctl.cli.adopt import adopt
from sparkctl.cli.bisect import bisect
from sparkctl.cli.compare import compare
from sparkctl.cli.doctor import doctor
from sparkctl.cli.history import history
from sparkctl.cli.hosts import hosts
from sparkctl.cli.init import init
from sparkctl.cli.lifecycle import start, stop
from sparkctl.cli.logs import logs
from sparkctl.cli.output import open_standard_streams, print_json, say
from sparkctl.cli.plan import plan
from sparkctl.cli.record import record
from sparkctl.cli.rollback import rollback
from sparkctl.cli.rollout import rollout
from sparkctl.cli.runs import runs
from sparkctl.cli.schema import schema
from sparkctl.cli.status import status
from sparkctl.cli.trace import trace
from sparkctl.cli.verify import verify
from sparkctl.errors import Exit, SparkctlError

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"sparkctl {__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Roll a release out to vLLM hosts, prove that it works, or roll back."""


for command in (plan, rollout, verify, rollback, stop, start, status, history, logs, runs, trace):
    app.command()(command)
app.command()(compare)
app.command()(bisect)
app.command()(record)
app.command()(hosts)
app.command()(adopt)
app.command()(doctor)
app.command()(init)
app.command()(schema)
app.add_typer(patchset.app, name="patchset")
app.add_typer(sandbox.app, name="sandbox")


def main() -> None:
    open_standard_streams()
    # Imports and syntax trees make many objects and little garbage, and the last sweep is wasted.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="sparkctl")
    except SparkctlError as error:
        say(f"error: {error.message}", "red", stderr=True)
        if error.hint:
            say(error.hint, stderr=True)
        if "--json" in sys.argv:
            print_json({"error": error.message, "hint": error.hint, "exit_code": error.exit_code})
        sys.exit(error.exit_code)
    except Exception:
        say(traceback.format_exc(), stderr=True)
        say("This is a bug in sparkctl. `sparkctl status` shows each host's state.", stderr=True)
        sys.exit(Exit.BUG)
