"""Finds the imports, anywhere in the install, of a name or a module that a patch takes away."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from sparkctl.patching.analysis.imports import Import, needed_imports
from sparkctl.patching.analysis.resolver import Resolver, source_paths
from sparkctl.patching.analysis.syntax import parse
from sparkctl.patching.changes import Files
from sparkctl.patching.tree import Tree

_IMPORT_OF = r"import\s(?:\s*\([^)]*|(?:\\\n|.)*)\b(?:{})\b"


@dataclass(frozen=True)
class Removal:
    path: str
    names: Collection[str]
    """Those that the module no longer binds. With none, the file itself is deleted."""

    @property
    def pattern(self) -> str:
        """Matches in every file that may import it, and in few others, since parsing is slow."""
        stem = self.path.removesuffix(".py").removesuffix("/__init__")
        module = re.escape(stem.rpartition("/")[2])
        if not self.names:
            return rf"from\s+[\w.]*\b{module}\b|{_IMPORT_OF.format(module)}"
        names = "|".join(map(re.escape, sorted(self.names)))
        return rf"from\s+(?:[\w.]*\b{module}|\.+)\s+{_IMPORT_OF.format(names)}"

    def concerns(self, found: Import) -> bool:
        return any(self.path in source_paths(module) for module in found.modules)


def broken_imports(
    removal: Removal, tree: Tree, resolver: Resolver, changed: Files
) -> Iterator[tuple[str, Import, str]]:
    """The file, the import and the cause, for each that works on the pristine install only."""
    packages = sorted({"vllm", removal.path.partition("/")[0]})
    needs = [
        (path, found)
        for path, source in resolver.read(tree.search(packages, removal.pattern), changed).items()
        for found in _imports_in(path, source)
        if removal.concerns(found)
    ]
    causes = resolver.failures({found for _, found in needs}, changed)
    failed_before = resolver.failures(causes, {})
    for path, found in needs:
        if found in causes and found not in failed_before:
            yield path, found, causes[found]


def _imports_in(path: str, source: bytes | None) -> list[Import]:
    module = parse(source or b"")
    return needed_imports(module, path) if module else []
