"""`list` and `new`: the project's patch sets."""

from pathlib import Path
from typing import Annotated

import typer

from sparkctl.cli import options
from sparkctl.cli.output import print_json, say
from sparkctl.cli.views.layout import show_prose
from sparkctl.errors import Exit


def list_patchsets(as_json: options.Json = False) -> None:
    """Show the project's patch sets and the bundled ones."""
    from sparkctl.patching.library import catalogue

    entries = catalogue(Path.cwd())
    if as_json:
        rows = {
            entry.reference: {
                "version": entry.patchset and entry.patchset.version,
                "summary": entry.patchset and entry.patchset.summary,
                "origin": entry.origin,
                "folder": str(entry.folder),
                "error": entry.error,
            }
            for entry in entries
        }
        print_json({"patchsets": rows})
    else:
        readable = [(entry, entry.patchset) for entry in entries if entry.patchset]
        name_width = max((len(entry.reference) for entry, _ in readable), default=0)
        version_width = max((len(patchset.version) for _, patchset in readable), default=0)
        for entry, patchset in readable:
            name = (f"{entry.reference:{name_width}}  ", "bold")
            facts = (f"{patchset.version:{version_width}}  {entry.origin}  ", "")
            show_prose([name, facts], " ".join(patchset.summary.split()))
    if errors := [entry.error for entry in entries if entry.error]:
        for error in errors:
            say(f"error: {error}", "red", stderr=True)
        raise typer.Exit(Exit.USAGE)


def new(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="The new patch set's name.", show_default=False)
    ],
    as_json: options.Json = False,
) -> None:
    """Start a patch set in patchsets/NAME/, from a working example."""
    from sparkctl.patching.library import create_patchset

    folder = create_patchset(name, Path())
    if as_json:
        print_json({"name": name, "folder": str(folder.resolve())})
        return
    say(f"Wrote {folder}/. Put your edits in its patchset.yaml, then try them:")
    for install in ("--root SITE_PACKAGES", "--vllm VERSION"):
        say(f"  sparkctl patchset check {name} --diff {install}")
