from pathlib import Path
from typing import Annotated

import typer

from sparkctl.cli import completion, options
from sparkctl.cli.output import print_json, say
from sparkctl.cli.patchset.outcomes import outcomes_json, show_outcomes
from sparkctl.errors import Exit
from sparkctl.text import counted

Names = Annotated[
    list[str],
    typer.Argument(
        metavar="NAME_OR_DIR...",
        help="Patch sets to add, in order.",
        autocompletion=completion.patchsets,
    ),
]
Root = Annotated[Path, typer.Option("--root", metavar="SITE_PACKAGES", help="A local install.")]


def apply(
    names: Names, root: Root, overwrite: options.Overwrite = False, as_json: options.Json = False
) -> None:
    """Add patch sets to a local install, all or nothing, as in a Dockerfile."""
    from sparkctl.patching.trial import releases_named
    from sparkctl.rollout import local

    (patchsets,) = releases_named(names, Path.cwd())
    composition, changed = local.apply(root, patchsets, overwrite=overwrite)
    if as_json:
        print_json({"patchsets": outcomes_json(composition.outcomes), **vars(changed)})
    else:
        show_outcomes(composition.outcomes)
        say(f"Changed {counted(len(changed.files), 'file')}." if changed.files else "No change.")
        if changed.copies:
            say(f"Copies of the files changed by hand are in {changed.copies}", "yellow")
    if composition.refused:
        raise typer.Exit(Exit.REFUSED)
