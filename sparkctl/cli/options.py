"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from sparkctl.cli import completion

Playbook = Annotated[
    Path | None,
    typer.Argument(
        metavar="PLAYBOOK",
        help="A path, or a name in playbooks/; site.yml by default.",
        show_default=False,
        autocompletion=completion.playbooks,
    ),
]
Hosts = Annotated[
    str | None,
    typer.Option(
        "--hosts",
        "--limit",
        "-l",
        metavar="PATTERN",
        help="An Ansible pattern, or 'me@box,'.",
        autocompletion=completion.hosts,
    ),
]
Inventory = Annotated[
    list[str] | None,
    typer.Option("--inventory", "-i", metavar="SOURCE", help="A file, a folder or 'host1,host2,'."),
]
ExtraVars = Annotated[
    list[str] | None,
    typer.Option("--extra-vars", "-e", metavar="VARS", help="key=value, YAML, JSON or @file."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Forks = Annotated[
    int | None,
    typer.Option(
        "--forks", "-f", min=1, metavar="N", help="Hosts or clusters at once; 64 by default."
    ),
]
Verbose = Annotated[
    int, typer.Option("--verbose", "-v", count=True, show_default=False, help="Tell more.")
]
Diff = Annotated[bool, typer.Option("--diff", "-D", help="Show the changes to the files.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace files changed by hand, and keep copies.")
]
Restart = Annotated[
    bool, typer.Option("--restart", help="Restart and check hosts that have the release, too.")
]
Page = Annotated[
    Path | None, typer.Option("--report", metavar="FILE.html", help="Write the run as a web page.")
]
NoWayBack = Annotated[
    bool,
    typer.Option("--no-way-back", help="Stop a server that could not be started again as it is."),
]
AtOnce = Annotated[
    int | None,
    typer.Option(
        min=1, metavar="N", help="Like units to use side by side; the play's `serial` by default."
    ),
]
