"""What check, apply and revert share: the option that names a local install, and its report."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sparkctl.cli.output import say, warn
from sparkctl.text import counted

if TYPE_CHECKING:
    from sparkctl.commands.local import Changed

ROOT = typer.Option("--root", metavar="SITE_PACKAGES", help="A local install.")
Root = Annotated[Path, ROOT]


def show_changed(verb: str, changed: "Changed") -> None:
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
