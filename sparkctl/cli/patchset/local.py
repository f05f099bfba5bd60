"""`apply` and `revert`, which change an install on this machine."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sparkctl.cli import completion, options
from sparkctl.cli.output import print_json, say, warn
from sparkctl.cli.views.patchsets import outcomes_json, show_outcomes
from sparkctl.errors import Exit
from sparkctl.text import counted

if TYPE_CHECKING:
    from sparkctl.commands.local import Changed

Names = Annotated[
    list[str],
    typer.Argument(
        metavar="NAME_OR_DIR",
        help="Patch sets to add, in order.",
        autocompletion=completion.patchsets,
    ),
]
ROOT = typer.Option("--root", metavar="SITE_PACKAGES", help="A local install.")
Root = Annotated[Path, ROOT]


def apply(
    names: Names, root: Root, overwrite: options.Overwrite = False, as_json: options.Json = False
) -> None:
    """Add patch sets to a local install, as in a Dockerfile. It is all or nothing."""
    from sparkctl.commands import local
    from sparkctl.patching.trial import releases_named

    (patchsets,) = releases_named(names, Path.cwd())
    composition, changed = local.apply(root, patchsets, overwrite=overwrite)
    if as_json:
        print_json({"patchsets": outcomes_json(composition.outcomes), **vars(changed)})
    else:
        show_outcomes(composition.outcomes)
        _show_changed("Changed", changed)
    if composition.refused:
        warn_if_no_vllm(root)
        raise typer.Exit(Exit.REFUSED)


def revert(root: Root, overwrite: options.Overwrite = False, as_json: options.Json = False) -> None:
    """Restore the files that `patchset apply` changed."""
    from sparkctl.commands import local

    changed = local.revert(root, overwrite=overwrite)
    if as_json:
        print_json(vars(changed))
    else:
        _show_changed("Restored", changed)


def _show_changed(verb: str, changed: "Changed") -> None:
    say(f"{verb} {counted(len(changed.files), 'file')}." if changed.files else "No change.")
    if changed.copies:
        say(f"Copies of the files changed by hand are in {changed.copies}", "yellow")


def warn_if_no_vllm(root: Path) -> None:
    """For a conflict, whose cause may be a --root that names the venv."""
    if (root / "vllm").is_dir():
        return
    meant = next(root.glob("lib/python*/*-packages/vllm"), None)
    hint = f"Did you mean --root {meant.parent}?" if meant else "--root takes its site-packages."
    warn(f"there is no vLLM in {root}. {hint}")
