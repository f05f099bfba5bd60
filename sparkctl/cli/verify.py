import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sparkctl.cli import options
from sparkctl.cli.selecting import selection
from sparkctl.errors import BadInput, Exit, SparkctlError

if TYPE_CHECKING:
    from sparkctl.cli.views.progress import View

Full = Annotated[bool, typer.Option("--full", help="Run the whole proof, as a rollout does.")]
Files = Annotated[bool, typer.Option("--files", help="Send the server no request.")]
Textfile = Annotated[
    Path | None,
    typer.Option("--textfile", metavar="FILE.prom", help="Write metrics for the node exporter."),
]


def verify(
    playbook: options.Playbook = None,
    hosts: options.Hosts = None,
    inventory: options.Inventory = None,
    extra_vars: options.ExtraVars = None,
    full: Full = False,
    files: Files = False,
    textfile: Textfile = None,
    page: options.Page = None,
    forks: options.Forks = None,
    verbose: options.Verbose = 0,
    as_json: options.Json = False,
) -> None:
    """Prove that each host serves the playbook's release.

    It compares the files with the playbook and the process with the files, then runs the
    light checks. Changes nothing.
    """
    from sparkctl import api
    from sparkctl.cli.views.run import ReportOptions, export, run_and_report

    if full and files:
        raise BadInput("--full and --files can't be used together")
    chosen = selection(playbook, hosts, inventory, extra_vars, forks)
    prove = partial(api.verify, chosen, depth="full" if full else "files" if files else "light")
    reporting = ReportOptions(verbose=verbose, as_json=as_json, page=page)
    if textfile is None:
        run_and_report(lambda view: prove(observer=view), reporting, brief=True)
    from sparkctl.report.files import TEXTFILE, Destination
    from sparkctl.report.metrics import metrics_without_report

    metrics = Destination(textfile, TEXTFILE)
    labels = {"project": Path.cwd().name, "playbook": playbook.stem if playbook else "site"}

    def run(view: "View") -> api.Report:
        try:
            return prove(observer=view)
        except Exception as error:  # the last success must not stand while the playbook is broken
            exit_code = error.exit_code if isinstance(error, SparkctlError) else Exit.BUG
            export(metrics, metrics_without_report(exit_code, time.time(), labels))
            raise

    run_and_report(
        run, reporting, brief=True, exports=[(metrics, partial(api.to_metrics, labels=labels))]
    )
