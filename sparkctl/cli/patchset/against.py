"""The options that name the install which import, export and port work against."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sparkctl.cli.output import say
from sparkctl.errors import BadInput

if TYPE_CHECKING:
    from sparkctl.importer.base import Base
    from sparkctl.project.selection import Selection

Root = Annotated[
    Path | None,
    typer.Option("--root", metavar="SITE_PACKAGES", help="A local install. It is only read."),
]
Version = Annotated[
    str | None, typer.Option("--vllm", metavar="VERSION", help="An official wheel.")
]
Host = Annotated[
    str | None, typer.Option("--hosts", metavar="HOST", help="One host's pristine files.")
]


@contextmanager
def chosen_base(
    root: Path | None, version: str | None, selection: "Selection", *, with_sources: bool
) -> Iterator["Base"]:
    from sparkctl.importer.base import folder_base, host_base

    if sum(choice is not None for choice in (root, version, selection.hosts)) != 1:
        raise BadInput("give one of --root SITE_PACKAGES, --vllm VERSION and --hosts HOST")
    if root is not None:
        yield folder_base(root)
    elif version is not None:
        yield official_base(version)
    else:
        with host_base(selection, with_sources=with_sources) as base:
            yield base


def official_base(version: str) -> "Base":
    from sparkctl.importer.base import wheel_base

    announce_fetch(version)
    return wheel_base(version)


def announce_fetch(version: str) -> None:
    from sparkctl.patching.wheels import is_fetched

    if not is_fetched(version):
        say(f"Fetching vLLM {version} (a few hundred MB, once)", stderr=True)
