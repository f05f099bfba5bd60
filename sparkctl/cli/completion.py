"""Names for the shell's Tab key. They come from files alone: nothing is run or contacted."""

import re
from collections.abc import Iterable
from pathlib import Path

import typer

# Shells paste a candidate into the command line as it is.
_PLAIN = re.compile(r"\w[\w.@+/-]*")


def hosts(context: typer.Context, incomplete: str) -> list[str]:
    """Completes the last term of a pattern."""
    from sparkctl.inventory import readable_names

    options = [option.name or "" for option in context.command.params if "-i" in option.opts]
    sources = [source for option in options for source in context.params.get(option) or ()]
    names = readable_names(sources, Path())
    earlier = re.sub(r"[^,:&!]*$", "", incomplete)
    return [earlier + name for name in _starting(incomplete.removeprefix(earlier), names)]


def patchsets(incomplete: str) -> list[str]:
    from sparkctl.patching import patchset_folders

    return _starting(incomplete, (folder.name for folder in patchset_folders(Path())))


def playbooks(incomplete: str) -> list[str]:
    return _starting(incomplete, map(str, Path("playbooks").glob("*.y*ml")))


def _starting(prefix: str, names: Iterable[str]) -> list[str]:
    return sorted({name for name in names if name.startswith(prefix) and _PLAIN.fullmatch(name)})
