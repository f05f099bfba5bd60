"""`sparkctl adopt`: a play from a recipe, a Compose file or the server that is running."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sparkctl.cli import options
from sparkctl.cli.output import print_json, say
from sparkctl.cli.patchset import against
from sparkctl.errors import BadInput

if TYPE_CHECKING:
    from sparkctl.adopt.project import Adopted
    from sparkctl.importer.base import Base

Source = Annotated[
    Path,
    typer.Argument(metavar="SOURCE", help="A recipe or a Compose file.", show_default=False),
]
Name = Annotated[str, typer.Option("--name", metavar="NAME", help="Writes playbooks/NAME.yml.")]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="A recipe's default, variant or feature; a Compose file's service or variable.",
    ),
]


def adopt(
    source: Source,
    name: Name = "site",
    hosts: options.Hosts = None,
    inventory: options.Inventory = None,
    settings: Settings = None,
    root: against.Root = None,
    vllm: against.Version = None,
    as_json: options.Json = False,
) -> None:
    """Write a play from a recipe or a Compose file. Nothing is restarted."""
    from sparkctl.adopt.recipe import adopt_recipe
    from sparkctl.project.selection import Selection

    def find_base(in_image: str | None) -> "AbstractContextManager[Base | None]":
        version = None if root else vllm or in_image
        if not (root or version or hosts):
            return nullcontext()
        selection = Selection(hosts=None if root or version else hosts, inventory=inventory or ())
        return against.chosen_base(root, version, selection, with_sources=True)

    if root and vllm:
        raise BadInput("give only one of --root and --vllm")
    adopted = adopt_recipe(
        source,
        Path(),
        name=name,
        hosts="all" if hosts is None or "@" in hosts else hosts,
        settings=dict(map(_setting, settings or ())),
        find_base=find_base,
    )
    if as_json:
        print_json(asdict(adopted) | {"playbook": str(adopted.playbook)})
    else:
        _show(adopted)


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise BadInput(f"--set {text!r} is not KEY=VALUE")
    return key, value


def _show(adopted: "Adopted") -> None:
    for path in adopted.written:
        say(f"wrote  {path}")
    for note in adopted.notes:
        say(f"note: {note}")
    for missing in adopted.left_out:
        say(f"not carried over: {missing}", "yellow")
    say("\nNext:")
    if adopted.secrets:
        say(f"  export {' '.join(f'{name}=...' for name in adopted.secrets)}")
    name = adopted.playbook.stem
    say("  sparkctl plan" + f" {name}" * (name != "site"))
