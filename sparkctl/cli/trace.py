import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sparkctl.cli import options
from sparkctl.cli.output import print_json, say
from sparkctl.cli.selecting import selection
from sparkctl.errors import BadInput, Exit

if TYPE_CHECKING:
    from sparkctl.api import Report, Selection
    from sparkctl.cli.views.progress import View
    from sparkctl.trace import Comparison, Trace

Tokens = Annotated[
    int | None,
    typer.Option(metavar="N", help="The probes' length; sized from the cache by default."),
]
Save = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the JSON there too.")]
Compare = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help="Put a saved trace beside this one.")
]
Load = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Show a saved trace, and contact no host.")
]

_NOTICE = (
    "trace restarts the server twice: to add the tracer, and to take it out again.\n"
    "(A server whose release has the cache-trace patch set keeps running.)"
)


def trace(
    playbook: options.Playbook = None,
    hosts: options.Hosts = None,
    inventory: options.Inventory = None,
    extra_vars: options.ExtraVars = None,
    tokens: Tokens = None,
    save: Save = None,
    compare: Compare = None,
    load: Load = None,
    forks: options.Forks = None,
    verbose: options.Verbose = 0,
    as_json: options.Json = False,
) -> None:
    """Show why the prefix cache hits or misses. This restarts the server, twice."""
    from sparkctl.cli.views.run import export, show_and_exit
    from sparkctl.report.files import Destination, Kind
    from sparkctl.trace import load_traces

    if load and (playbook or hosts or inventory or extra_vars or tokens or save):
        raise BadInput("--load shows a saved trace; it goes only with --compare, --json and -v")
    earlier = {label: each for path in compare or () for label, each in load_traces(path).items()}
    saved = Destination(save, Kind("--save", (".json",), b'{"exit_code":')) if save else None
    if load:
        report, traces = None, load_traces(load)
    else:
        chosen = selection(playbook, hosts, inventory, extra_vars, forks)
        report, traces = _run(chosen, tokens, verbose)
    comparison = _comparison(earlier, traces)
    document = {
        **(report.to_json() if report else {"exit_code": Exit.OK}),
        "traces": {label: each.model_dump(mode="json") for label, each in traces.items()},
        "comparison": comparison.model_dump(mode="json") if comparison else None,
    }
    if saved and traces:
        export(saved, json.dumps(document) + "\n")

    def show() -> None:
        if as_json:
            print_json(document)
        else:
            _show(report, traces, comparison, verbose)

    if report:
        show_and_exit(report, show)
    show()


def _run(
    chosen: "Selection", tokens: int | None, verbose: int
) -> "tuple[Report, dict[str, Trace]]":
    from sparkctl import api
    from sparkctl.cli.views.run import watch

    traces: dict[str, Trace] = {}

    def run(view: "View") -> "Report":
        traced = api.trace(chosen, tokens=tokens, observer=view)
        traces.update(traced.traces)
        return traced.report

    say(_NOTICE, "yellow", stderr=True)
    return watch(run, verbose), traces


def _comparison(earlier: "dict[str, Trace]", traces: "dict[str, Trace]") -> "Comparison | None":
    from sparkctl.trace import compare

    runs = {f"{name} (saved)" if name in traces else name: each for name, each in earlier.items()}
    runs |= traces
    return compare(runs) if traces and len(runs) > 1 else None


def _show(
    report: "Report | None",
    traces: "dict[str, Trace]",
    comparison: "Comparison | None",
    verbose: int,
) -> None:
    """The last thing on the screen is the diagnosis, unless a host is in trouble."""
    from sparkctl.cli.views.report import show_report
    from sparkctl.cli.views.trace import show_comparison, show_trace

    if report and report.exit_code == Exit.OK:
        show_report(report, verbose)
        say()
    for label, each in traces.items():
        show_trace(label, each, verbose)
    if comparison:
        show_comparison(comparison)
    if report and report.exit_code != Exit.OK:
        show_report(report, verbose)
