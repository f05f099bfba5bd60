from pathlib import Path
from typing import Annotated

import typer

from sparkctl.cli import completion, options
from sparkctl.cli.selecting import selection

Playbooks = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="PLAYBOOK...",
        help="The candidates. Without any: site.yml, or what is served if --vary is given.",
        show_default=False,
        autocompletion=completion.playbooks,
    ),
]
Vary = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=A,B", help="A candidate for each value. Several are combined."),
]
Rounds = Annotated[int, typer.Option(min=1, metavar="N", help="Start each side this many times.")]
Workload = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Your own requests, instead of the play's.")
]
Markdown = Annotated[
    Path | None, typer.Option(metavar="FILE.md", help="Write the tables for a pull request.")
]
Winner = Annotated[
    Path | None, typer.Option(metavar="FILE.yml", help="Write the best candidate as a playbook.")
]


def compare(
    playbooks: Playbooks = None,
    vary: Vary = None,
    rounds: Rounds = 1,
    workload: Workload = None,
    hosts: options.Hosts = None,
    inventory: options.Inventory = None,
    extra_vars: options.ExtraVars = None,
    at_once: options.AtOnce = None,
    page: options.Page = None,
    markdown: Markdown = None,
    winner: Winner = None,
    forks: options.Forks = None,
    verbose: options.Verbose = 0,
    as_json: options.Json = False,
) -> None:
    """Measure candidates against what is served. Restarts the server, and commits nothing."""
    from sparkctl import api
    from sparkctl.cli.views.run import Export, ReportOptions, run_and_report
    from sparkctl.report.comparison import MARKDOWN_OPENING, PLAYBOOK_OPENING
    from sparkctl.report.files import Destination, Kind

    exports: list[Export] = []
    # No suffix lets these overwrite a file of the user's, such as README.md or site.yml.
    if markdown:
        kind = Kind("--markdown", (), MARKDOWN_OPENING.encode())
        exports.append((Destination(markdown, kind), api.to_markdown))
    if winner:
        kind = Kind("--winner", (), PLAYBOOK_OPENING.encode())
        exports.append((Destination(winner, kind), api.winner_playbook))
    run_and_report(
        lambda view: api.compare(
            selection(None, hosts, inventory, extra_vars, forks),
            playbooks=playbooks or (),
            vary=vary or (),
            rounds=rounds,
            workload=workload,
            at_once=at_once,
            observer=view,
        ),
        ReportOptions(verbose=verbose, as_json=as_json, page=page),
        brief=False,
        exports=exports,
    )
