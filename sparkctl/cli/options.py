"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from sparkctl.cli import completion

Playbook = Annotated[
    Path | None,
    typer.Argument(
        help="The playbook; playbooks/site.yml by default.",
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
        help="An Ansible host pattern.",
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
