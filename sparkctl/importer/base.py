"""The pristine install that a source is imported against."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sparkctl.importer.capture import as_text
from sparkctl.patching import DirectoryTree, Tree, wheel_tree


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
    tree = DirectoryTree(root)
    return Base(str(root), tree.root, tree)


def wheel_base(version: str) -> Base:
    tree = DirectoryTree(wheel_tree(version))
    return Base(f"vLLM {tree.vllm_version}", tree.root, tree)
