"""`sparkctl adopt`: a play from a recipe, a Compose file or the server that is running."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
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
    from sparkctl.project.selection import Selection

Source = Annotated[
    Path | None,
    typer.Argument(
        metavar="SOURCE",
        help="A recipe or a Compose file. Without it, the server that runs on --hosts.",
        show_default=False,
    ),
]
Name = Annotated[str, typer.Option("--name", metavar="NAME", help="Writes playbooks/NAME.yml.")]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="A recipe's default or variant, a Compose file's service, or a server's port.",
    ),
]


def adopt(
    source: Source = None,
    name: Name = "site",
    hosts: options.Hosts = None,
    inventory: options.Inventory = None,
    extra_vars: options.ExtraVars = None,
    settings: Settings = None,
    root: against.Root = None,
    vllm: against.Version = None,
    as_json: options.Json = False,
) -> None:
    """Write a play from a running server, recipe or Compose file. Nothing restarts."""
    from sparkctl.project.selection import Selection

    selection = Selection(hosts=hosts, inventory=inventory or (), extra_vars=extra_vars or ())
    given = dict(map(_setting, settings or ()))
    if (root and vllm) or ((root or vllm) and not source):
        raise BadInput("--root or --vllm names the one install that a recipe's mods are run on")
    if source:
        adopted = _from_file(source, name, selection, given, root, vllm)
    else:
        adopted = _from_hosts(name, selection, given)
    if as_json:
        print_json(asdict(adopted) | {"playbook": str(adopted.playbook)})
    else:
        _show(adopted)


def _from_file(
    source: Path,
    name: str,
    selection: "Selection",
    settings: dict[str, str],
    root: Path | None,
    vllm: str | None,
) -> "Adopted":
    from sparkctl.adopt.recipe import adopt_recipe

    def find_base(in_image: str | None) -> "AbstractContextManager[Base | None]":
        version = None if root else vllm or in_image
        if not (root or version or selection.hosts):
            return nullcontext()
        on_host = replace(selection, hosts=None) if root or version else selection
        return against.chosen_base(root, version, on_host, with_sources=True)

    hosts = "all" if selection.hosts is None or "@" in selection.hosts else selection.hosts
    return adopt_recipe(
        source, Path(), name=name, hosts=hosts, settings=settings, find_base=find_base
    )


def _from_hosts(name: str, selection: "Selection", settings: dict[str, str]) -> "Adopted":
    from sparkctl.adopt.running import adopt_running

    port = settings.pop("port", "0")
    if settings or not port.isdecimal():
        raise BadInput("a running server is adopted as it is", "Only --set port=PORT chooses one.")
    return adopt_running(
        selection,
        name=name,
        port=int(port) or None,
        find_wheel=lambda version: against.official_base(version).tree,
    )


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise BadInput(f"--set {text!r} is not KEY=VALUE")
    return key, value


def _show(adopted: "Adopted") -> None:
    from sparkctl.inventory import has_own_inventory

    for path in adopted.written:
        say(f"wrote  {path}")
    for host, release in adopted.releases.items():
        say(f"{host} goes on serving, now as release {release}", "bold")
    for note in adopted.notes:
        say(f"note: {note}")
    for missing in adopted.left_out:
        say(f"not carried over: {missing}", "yellow")
    say("\nNext:")
    if adopted.secrets:
        say(f"  export {' '.join(f'{name}=...' for name in adopted.secrets)}")
    name = adopted.playbook.stem
    hosts = "" if has_own_inventory(Path()) else " --hosts me@spark1,"
    say("  sparkctl plan" + f" {name}" * (name != "site") + hosts)
