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
    root: Path | None, version: str | None, host: str | None, inventory: list[str] | None
) -> Iterator["Base"]:
    from sparkctl.importer.base import folder_base

    if sum(choice is not None for choice in (root, version, host)) != 1:
        raise BadInput("give one of --root SITE_PACKAGES, --vllm VERSION and --hosts HOST")
    yield folder_base(root) if root is not None else official_base(version or "")


def official_base(version: str) -> "Base":
    from sparkctl.importer.base import wheel_base
    from sparkctl.patching.wheels import is_fetched

    if not is_fetched(version):
        say(f"Fetching vLLM {version} (a few hundred MB, once)", stderr=True)
    return wheel_base(version)
