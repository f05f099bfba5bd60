import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sparkctl.cli import completion, options
from sparkctl.cli.output import print_json, say
from sparkctl.cli.patchset.against import official_base
from sparkctl.errors import Exit

if TYPE_CHECKING:
    from sparkctl.importer.base import Base
    from sparkctl.importer.porting.port import Ported

Name = Annotated[
    str,
    typer.Argument(
        metavar="NAME_OR_DIR",
        help="The patch set.",
        show_default=False,
        autocompletion=completion.patchsets,
    ),
]
From = Annotated[
    str,
    typer.Option("--from", metavar="V1", help="A version that it fits, or a site-packages folder."),
]
To = Annotated[str, typer.Option("--to", metavar="V2", help="The version, or folder, to fit.")]
Resume = Annotated[bool, typer.Option("--continue", help="Finish, once conflicts are resolved.")]


def port(
    name: Name, old: From, new: To, resume: Resume = False, as_json: options.Json = False
) -> None:
    """Add a variant for another version of vLLM, by a three-way merge."""
    from sparkctl.importer.porting.moved import Upgrade
    from sparkctl.importer.porting.port import Port
    from sparkctl.patching.library import locate_patchset

    folder, _ = locate_patchset(name, Path.cwd())
    job = Port(folder, Path.cwd(), Upgrade(_base(old), _base(new)))
    ported = job.resume() if resume else job.start()
    if as_json:
        print_json({**vars(ported), "folder": str(ported.folder)})
    else:
        _show(ported, job.upgrade.new.label)
    if ported.state == "conflict":
        raise typer.Exit(Exit.REFUSED)


def _base(version_or_folder: str) -> "Base":
    from sparkctl.importer.base import folder_base

    if "/" in version_or_folder or os.path.isdir(Path(version_or_folder, "vllm")):
        return folder_base(Path(version_or_folder))
    return official_base(version_or_folder)


def _show(ported: "Ported", target: str) -> None:
    folder = os.path.relpath(ported.folder)
    for note in ported.notes:
        say(f"note: {note}")
    for conflict in ported.conflicts:
        say(f"conflict: {conflict}", "red")
    if ported.state == "conflict":
        say(f"The merged files are in {folder}/. Mend them, then run this again with --continue.")
    elif ported.state == "ported":
        say(f"Added a variant for {target} to {folder}/.", "bold")
    else:
        say("No variant is needed.")
