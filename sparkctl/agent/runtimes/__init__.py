"""The venvs and images that sparkctl makes for a server, beside the one that serves."""

import os
import shutil
from pathlib import Path

from .. import durable
from ..errors import AgentError
from ..hashing import file_digest
from ..settings import Launch, Runtime
from ..state import State
from .base import Runtimes
from .image import Images
from .venv import PIP, Venvs

KEPT = 2
"""The newest runtimes of the history that stay, beside the one that a rollback returns to."""


def runtimes_like(runtime: Runtime, folder: Path) -> Runtimes:
    return Images(folder) if runtime.image else Venvs(folder)


def receive(folder: Path, path: str, offset: int, data: bytes, size: int) -> int:
    """Add a piece to an upload named `SHA256/NAME`. Returns how many of its bytes are here."""
    content, name = map(os.path.basename, os.path.split(path))
    whole = folder / "wheels" / content / name
    partial = whole.with_name(".partial")
    if whole.exists():
        return size
    durable.make_folder(whole.parent, 0o755)
    with partial.open("ab") as file:
        if file.tell() == offset:
            file.write(data)
        if (received := file.tell()) < size:
            return received
        os.fsync(file.fileno())
    if file_digest(partial) != content:
        partial.unlink()
        raise AgentError(f"{name} changed while it was being sent; run again")
    durable.rename(partial, whole)
    return size


def prune(folder: Path, before: State, after: State, ended: Launch) -> None:
    """A runtime that has just been undone stays until the next change, which may try it again."""
    launches = [change.release.launch for change in after.changes()]
    newest = {it.runtime.location: it.runtime for it in reversed(launches) if it.runtime}
    way_back = after.committed and after.find(after.committed.change.previous)
    needed = [ended, *([way_back.change.release.launch] if way_back else [])]
    keep = [*[*newest.values()][:KEPT], *(it.runtime for it in needed if it.runtime)]
    known = [change.release.launch.runtime for change in before.changes()]
    remove_others(folder, keep, [*filter(None, known), *keep])
    wheels = {os.path.dirname(line) for it in (*newest.values(), *keep) for line in it.packages}
    for upload in (folder / "wheels").glob("*"):
        if upload.name not in wheels and not (upload / PIP).exists():
            shutil.rmtree(upload)


def remove_others(folder: Path, keep: list[Runtime], known: list[Runtime]) -> None:
    """Only of the kinds that are `known`, so that a host without Docker is never asked for it."""
    for has_image, example in {bool(each.image): each for each in known}.items():
        runtimes_like(example, folder).prune([it for it in keep if bool(it.image) == has_image])
