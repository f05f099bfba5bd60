import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sparkctl.cli import options
from sparkctl.cli.output import print_json, say
from sparkctl.cli.patchset import against
from sparkctl.errors import BadInput
from sparkctl.text import counted

if TYPE_CHECKING:
    from sparkctl.importer.importing import Imported

Source = Annotated[
    str,
    typer.Argument(
        metavar="SOURCE",
        help="vllm#NUMBER, a GitHub URL, a diff, an edited tree, a script or a mod folder.",
        show_default=False,
    ),
]
Arguments = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="-- ARGS",
        help="For the script; {root} stands for the scratch site-packages.",
        show_default=False,
    ),
]
Name = Annotated[
    str | None,
    typer.Option(
        "--name", metavar="NAME", help="Writes patchsets/NAME/; by default after the source."
    ),
]
Env = Annotated[
    list[str] | None, typer.Option("--env", metavar="NAME=VALUE", help="A variable for the script.")
]
At = Annotated[
    list[Path] | None,
    typer.Option("--at", metavar="PATH", help="Another place where the script looks for vllm/."),
]
Mount = Annotated[
    list[str] | None,
    typer.Option(
        "--mount", metavar="FILE:PATH", help="Show the script a file or a folder at PATH."
    ),
]
Directory = Annotated[
    str | None,
    typer.Option("--directory", metavar="FOLDER", help="Where a diff's paths start: vllm/v1, say."),
]
Timeout = Annotated[int, typer.Option(min=1, metavar="SECONDS", help="For one run of the script.")]
SkipInstalls = Annotated[
    bool, typer.Option("--skip-installs", help="Let the script think that pip and apt succeeded.")
]
NoSandbox = Annotated[
    bool, typer.Option("--no-sandbox", help="Run the script unconfined, with all your rights.")
]
Confirm = Annotated[
    bool, typer.Option("--confirm", help="Require the log lines that the patch adds.")
]
Force = Annotated[bool, typer.Option("--force", help="Replace a patch set of that name.")]

_MAX_FILES_SHOWN = 30


def import_(
    source: Source,
    arguments: Arguments = None,
    name: Name = None,
    root: against.Root = None,
    vllm: against.Version = None,
    host: against.Host = None,
    inventory: options.Inventory = None,
    env: Env = None,
    at: At = None,
    mount: Mount = None,
    directory: Directory = None,
    timeout: Timeout = 300,
    skip_installs: SkipInstalls = False,
    no_sandbox: NoSandbox = False,
    confirm: Confirm = False,
    force: Force = False,
    as_json: options.Json = False,
) -> None:
    """Make a patch set of a pull request, script, mod, diff or tree."""
    from sparkctl.importer.github import parse_reference
    from sparkctl.importer.importing import Request, import_patchset
    from sparkctl.importer.scripts.runner import RunOptions
    from sparkctl.inventory import has_own_inventory
    from sparkctl.project.selection import Selection

    run = RunOptions(
        arguments=arguments or (),
        env=dict(map(_variable, env or ())),
        locations=[Path(os.path.abspath(place)) for place in at or ()],
        mounts=dict(map(_mount, mount or ())),
        timeout=timeout,
        sandbox=not no_sandbox,
        skip_installs=skip_installs,
    )
    reference = None if os.path.exists(source) else parse_reference(source)
    request = Request(
        source=reference or Path(source),
        name=name or (reference.default_name if reference else _name_after(Path(source))),
        project=Path(),
        run=run,
        directory=directory,
        confirm=confirm,
        force=force,
    )
    request.check()
    if not (root or vllm or host) and (inventory or has_own_inventory(Path())):
        host = "all"
    selection = Selection(hosts=host, inventory=inventory or ())
    with against.chosen_base(root, vllm, selection, with_sources=True) as base:
        imported = import_patchset(request, base)
    if as_json:
        print_json(_document(imported))
    else:
        _show(imported, confirm)


def _name_after(source: Path) -> str:
    source = source.resolve()
    return re.sub(r"[^A-Za-z0-9._]+", "-", source.name if source.is_dir() else source.stem).strip(
        "-._"
    )


def _mount(setting: str) -> tuple[Path, Path]:
    real, _, place = setting.rpartition(":")
    if not (os.path.exists(real) and os.path.isabs(place)):
        raise BadInput(f"--mount {setting!r} is not an existing file, a colon and an absolute path")
    return Path(place), Path(real).resolve()


def _variable(setting: str) -> tuple[str, str]:
    name, equals, value = setting.partition("=")
    if not (name and equals):
        raise BadInput(f"--env {setting!r} is not NAME=VALUE")
    return name, value


def _document(imported: "Imported") -> dict[str, object]:
    return {
        "name": imported.folder.name,
        "folder": str(imported.folder.resolve()),
        "files": {change.path: change.kind for change in imported.changes},
        "confirm": imported.confirm,
        "notes": imported.notes,
        "warnings": imported.warnings,
        "output": imported.output,
    }


def _show(imported: "Imported", confirm: bool) -> None:
    say(f"Wrote {imported.folder}/: {counted(len(imported.changes), 'file')}", "bold")
    for change in imported.changes[:_MAX_FILES_SHOWN]:
        say(f"  {change.kind:<8}{change.path}")
    if hidden := imported.changes[_MAX_FILES_SHOWN:]:
        say(f"  and {len(hidden)} more")
    for note in imported.notes:
        say(f"note: {note}")
    for warning in imported.warnings:
        say(f"warning: {warning}", "yellow")
    if imported.confirm:
        use = "required by" if confirm else "offered as"
        say(f"Log lines that it adds, {use} `confirm` in patchset.yaml:")
        for pattern in imported.confirm:
            say(f"  {pattern}")
