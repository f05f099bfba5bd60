from pathlib import Path
from typing import Annotated

import typer

from sparkctl.cli import completion, options
from sparkctl.cli.output import print_json
from sparkctl.cli.patchset.local import Root, show_changed, warn_if_no_vllm
from sparkctl.cli.views.patchsets import outcomes_json, show_outcomes
from sparkctl.errors import Exit

Names = Annotated[
    list[str],
    typer.Argument(
        metavar="NAME_OR_DIR",
        help="Patch sets to add, in order.",
        autocompletion=completion.patchsets,
    ),
]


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
        show_changed("Changed", changed)
    if composition.refused:
        warn_if_no_vllm(root)
        raise typer.Exit(Exit.REFUSED)
