"""The pristine install that a source is imported against."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from sparkctl.commands.local import applied_to
from sparkctl.commands.sources import copy_pristine, settled_host
from sparkctl.importer.capture import as_text
from sparkctl.patching import DirectoryTree, Tree, wheel_tree
from sparkctl.project.selection import Selection
from sparkctl.release.tree import PristineTree


@dataclass(frozen=True)
class Base:
    label: str
    folder: Path
    tree: Tree
    pristine: Mapping[str, bytes | None] = field(default_factory=dict)
    """The originals of the files in `folder` that sparkctl has patched."""

    def read(self, path: str) -> bytes | None:
        return self.tree.read([path])[path]

    def text(self, path: str) -> str | None:
        return as_text(self.read(path))


def folder_base(root: Path) -> Base:
    tree = applied_to(root).pristine
    covered = tree.read(list(tree.covered)) if isinstance(tree, PristineTree) else {}
    return Base(str(root), root.resolve(), tree, covered)


@contextmanager
def host_base(selection: Selection, *, with_sources: bool) -> Iterator[Base]:
    """Scripts get a copy of vLLM's sources. The analysis asks the host, which has all the rest."""
    with settled_host(selection) as link, tempfile.TemporaryDirectory(prefix="sparkctl-") as copy:
        if with_sources:
            copy_pristine(link, Path(copy))
        yield Base(link.name, Path(copy).resolve(), PristineTree(link))


def wheel_base(version: str) -> Base:
    tree = DirectoryTree(wheel_tree(version))
    return Base(f"vLLM {tree.vllm_version}", tree.root, tree)
