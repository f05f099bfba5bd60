from pathlib import Path
from typing import Annotated

import typer

from sparkctl.cli import options
from sparkctl.cli.output import print_json, say


def new(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="The new patch set's name.", show_default=False)
    ],
    as_json: options.Json = False,
) -> None:
    """Start a patch set in patchsets/NAME/, from a working example."""
    from sparkctl.patching.scaffold import create_patchset

    folder = create_patchset(name, Path())
    if as_json:
        print_json({"name": name, "folder": str(folder.resolve())})
        return
    say(f"Wrote {folder}/. Put your edits in its patchset.yaml, then try them:")
    for install in ("--root SITE_PACKAGES", "--vllm VERSION"):
        say(f"  sparkctl patchset check {name} --diff {install}")
