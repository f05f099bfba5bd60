"""`sparkctl init`: the files of a new project."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from sparkctl.cli import options
from sparkctl.cli.output import print_json, say

_NEXT = (
    ("sparkctl adopt --hosts me@spark1,", "takes over the server that runs there"),
    ("sparkctl adopt RECIPE.yaml", "or writes the play from a recipe"),
    ("sparkctl sandbox up", "or starts hosts on this machine"),
    ("sparkctl patchset list", "shows what playbooks/site.yml can name"),
    ("sparkctl plan", "shows what a rollout would do"),
)


def init(
    folder: Annotated[
        Path,
        typer.Argument(metavar="FOLDER", help="The current folder by default.", show_default=False),
    ] = Path(),
    as_json: options.Json = False,
) -> None:
    """Start a project. No file is ever overwritten."""
    from sparkctl.starter.project import start_project

    started = start_project(folder)
    if as_json:
        print_json({"folder": str(folder.resolve()), **asdict(started)})
        return
    for name in started.written:
        say(f"wrote    {folder / name}")
    for name in started.kept:
        say(f"skipped  {folder / name}: the project has its own", "dim")
    say("\nNext:")
    if folder != Path():
        say(f"  cd {shlex.quote(str(folder))}")
    for command, effect in _NEXT:
        say(f"  {command:<36}# {effect}")
