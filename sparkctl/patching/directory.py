"""A site-packages folder on the controller's own disk."""

import base64
import csv
import os
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from sparkctl.agent import inspector
from sparkctl.errors import BadInput, Refused
from sparkctl.patching import interpreters
from sparkctl.patching.analysis.syntax import OWN_PYTHON
from sparkctl.patching.tree import OutsideTree, UnusablePath

_ASSIGNED_VERSION = re.compile(r"""^__version__ = (?:version = )?['"]([^'"]+)['"]""", re.MULTILINE)
_STDLIB_SINCE = {"tomllib": (3, 11), "annotationlib": (3, 14), "compression": (3, 14)}
_SERVING_STACK = {"numpy", "torch", "triton"}
_MAKES_UP_SUBMODULES = re.compile(rb"sys\.modules\[|sys\.meta_path|__path__")


class DirectoryTree:
    """A `Tree` that runs none of the install's code, so the folder can be for any machine."""

    def __init__(self, root: Path) -> None:
        if not os.path.isdir(root):
            raise BadInput(f"{root} is not a folder", "Give the site-packages that holds vllm/.")
        self.root = root.resolve()
        if self.root.name == "vllm" and os.path.isfile(self.root / "__init__.py"):
            raise BadInput(f"{root} is the package itself", f"Give its parent, {self.root.parent}.")
        if self._vllm_metadata and not os.path.lexists(self.root / "vllm"):
            raise Refused(
                f"vLLM in {root} is an editable install, so its files are in a source checkout",
                "Install it as a wheel, or apply `sparkctl patchset export` there with git.",
            )

    @cached_property
    def vllm_version(self) -> str | None:
        if self._vllm_metadata:
            found = re.search(r"^Version: *(\S+)", _text(self._vllm_metadata), re.MULTILINE)
            return found[1] if found else self._vllm_metadata.parent.stem.partition("-")[2]
        found = _ASSIGNED_VERSION.search(_text(self.root / "vllm" / "_version.py"))
        return found[1] if found else None

    @cached_property
    def python_version(self) -> tuple[int, int]:
        return interpreters.version_of(self.root)

    def read(self, paths: Sequence[str]) -> Mapping[str, bytes | None]:
        return {path: self._read(path) for path in paths}

    def recorded(self, paths: Sequence[str]) -> Mapping[str, str | None]:
        return {path: _hex(self._record.get(path, "")) for path in paths}

    def find_modules(self, names: Sequence[str]) -> Mapping[str, bool | None]:
        finder = ModuleFinder(self.root, self._record.keys(), self.python_version)
        return {name: finder.find(name) for name in names}

    def search(self, packages: Sequence[str], pattern: str) -> Sequence[str]:
        return inspector.search(packages, pattern, str(self.root))

    def check_syntax(self, files: Mapping[str, bytes]) -> Mapping[str, tuple[int, str]]:
        return interpreters.check_syntax(files, self.python_version, self.root)

    def _read(self, path: str) -> bytes | None:
        file = Path(os.path.realpath(self.root / path))
        if not file.is_relative_to(self.root):
            raise OutsideTree(
                f"{path} leads out of {self.root} through a link, to {file}",
                "sparkctl changes nothing outside site-packages.",
            )
        if os.path.exists(file) and not os.path.isfile(file):
            raise UnusablePath(f"{self.root / path} is a folder or a device, and not a file")
        try:
            return file.read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise UnusablePath(f"{self.root / path} can't be read: {error.strerror}") from None

    @cached_property
    def _vllm_metadata(self) -> Path | None:
        """An interrupted upgrade can leave two; the later one describes the files."""
        folders = self.root.glob("vllm-*.dist-info")
        latest = max(folders, key=lambda folder: folder.lstat().st_mtime, default=None)
        return latest / "METADATA" if latest else None

    @cached_property
    def _record(self) -> dict[str, str]:
        records = sorted(self.root.glob("*.dist-info/RECORD"), key=lambda r: r.lstat().st_mtime)
        rows = (row for record in records for row in csv.reader(_text(record).splitlines()))
        return {row[0]: row[1] for row in rows if len(row) > 1}


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace").replace("\0", "")
    except OSError:
        return ""


def _hex(recorded: str) -> str | None:
    if re.fullmatch(r"sha256=[0-9a-f]{64}", recorded):
        return recorded.removeprefix("sha256=")
    found = re.fullmatch(r"sha256=([\w-]{43})=?", recorded, re.ASCII)
    return base64.urlsafe_b64decode(f"{found[1]}=").hex() if found else None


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
