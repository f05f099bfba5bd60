"""Finds modules in a local site-packages folder by looking, not by importing."""

import os
import re
import sys
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from sparkctl.patching.analysis.syntax import OWN_PYTHON

_STDLIB_SINCE = {"tomllib": (3, 11), "annotationlib": (3, 14), "compression": (3, 14)}
_SERVING_STACK = {"numpy", "torch", "triton"}
_MAKES_UP_SUBMODULES = re.compile(rb"sys\.modules\[|sys\.meta_path|__path__")


class ModuleFinder:
    def __init__(self, root: Path, recorded: Collection[str], python: tuple[int, int]) -> None:
        self._root = root
        self._recorded = recorded
        self._python = python

    def find(self, name: str) -> bool | None:
        top, *rest = name.split(".")
        if top in _STDLIB_SINCE:
            return self._python >= _STDLIB_SINCE[top]
        if top in sys.stdlib_module_names or top == "__main__":
            return True if not rest and self._python == OWN_PYTHON else None
        homes = [folder for folder in self._search_path if self._holds(folder, top)]
        if not homes:
            return None if self._may_be_elsewhere(top) else False
        if any(self._holds(home, "/".join([top, *rest])) for home in homes):
            return True
        return None if self._may_be_made_up(homes[0], [top, *rest]) else False

    def _holds(self, folder: Path, stem: str) -> bool:
        path = folder / stem
        if os.path.isdir(path) or os.path.isfile(f"{path}.py"):
            return True
        # A tree cut down to its Python files still lists its extension modules.
        return stem in self._recorded_extensions or any(
            found
            for suffix in ("so", "*.so", "pyc")
            for found in path.parent.glob(f"{path.name}.{suffix}")
        )

    def _may_be_made_up(self, home: Path, parts: list[str]) -> bool:
        """Extension modules, and packages such as six, register submodules that have no file."""
        for depth in range(len(parts) - 1, 0, -1):
            stem = "/".join(parts[:depth])
            if self._holds(home, stem):
                source = _bytes(home / stem / "__init__.py") or _bytes(home / f"{stem}.py")
                is_extension = not source and not (home / stem).is_dir()
                return is_extension or bool(_MAKES_UP_SUBMODULES.search(source))
        return False

    def _may_be_elsewhere(self, top: str) -> bool:
        """An unpacked wheel lacks its dependencies, so whatever vLLM imports may well be there."""
        if any(self._root.glob(f"__editable__*{top}*")):
            return True
        if any(self._holds(folder, "torch") for folder in self._search_path):
            return False
        if top in _SERVING_STACK:
            return True
        word = top.encode()
        imported = re.compile(rb"^\s*(?:import|from) %b\b" % re.escape(word), re.MULTILINE)
        sources = map(_bytes, (self._root / "vllm").rglob("*.py"))
        return any(word in source and imported.search(source) for source in sources)

    @cached_property
    def _search_path(self) -> list[Path]:
        lines = (
            line for pth in sorted(self._root.glob("*.pth")) for line in _bytes(pth).splitlines()
        )
        added = (self._root / os.fsdecode(line.strip()) for line in lines if line.strip())
        return [self._root, *filter(os.path.isdir, added)]

    @cached_property
    def _recorded_extensions(self) -> set[str]:
        return {path.partition(".")[0] for path in self._recorded if path.endswith(".so")}


def _bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
