"""What a source does to site-packages, whatever kind of source it is."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from sparkctl.errors import BadInput
from sparkctl.patching.manifest import MAX_FILES_BYTES
from sparkctl.patching.model import Source

_COMPILED_SOURCE = {".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".rs", ".cmake"}
_LEFTOVER = re.compile(r"(\.(orig|rej|bak|backup|swp)([-._][^/]*)?|~)$")
_METADATA = (".dist-info", ".egg-info")
_REPOSITORY_SUFFIXES = {
    "",
    ".cfg",
    ".in",
    ".ini",
    ".md",
    ".rst",
    ".sh",
    ".toml",
    ".txt",
    ".yaml",
    ".yml",
}
_REPOSITORY_FOLDERS = {
    *("benchmarks", "cmake", "csrc", "docker", "docs", "examples"),
    *("requirements", "rust", "scripts", "test", "tests", "tools"),
}


@dataclass(frozen=True)
class FileChange:
    """One file before and after. None stands for no file."""

    path: str
    old: bytes | None
    new: bytes | None

    @property
    def kind(self) -> str:
        return "added" if self.old is None else "deleted" if self.new is None else "edited"


@dataclass
class Capture:
    changes: list[FileChange] = field(default_factory=list)
    description: str = ""
    """What the source says about itself."""
    source: Source | None = None
    output: str = ""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Reasons why the patch set may do less than the source did."""
    workspace: dict[str, bytes] = field(default_factory=dict)
    """The files that a recipe's mod leaves in the server's folder."""
    installs: list[str] = field(default_factory=list)
    """The install commands that a recipe's mod runs."""

    def keep(self, changes: Sequence[FileChange]) -> None:
        """Take the changes that belong in a patch set, and account for the others."""
        pristine = {change.path: change.old for change in changes if change.old is not None}
        backups = [change.path for change in changes if _is_backup(change, pristine)]
        metadata = [change.path for change in changes if is_metadata(change.path)]
        dropped = {*backups, *metadata}
        self.changes += [change for change in changes if change.path not in dropped]
        if backups:
            self.notes.append(f"left out backup files: {listed(backups)}")
        if rejects := [path for path in backups if path.endswith(".rej")]:
            self.warnings.append(f"a patch was applied only in part: see {listed(rejects)}")
        if metadata:
            self.warnings.append(f"not captured: package metadata ({listed(metadata)})")
        if sources := [change.path for change in self.changes if needs_compiler(change.path)]:
            self.warnings.append(
                f"C++ or CUDA sources change ({listed(sources)}), but sparkctl builds nothing: "
                "they take effect only where the package compiles them at run time"
            )


def check_size(label: object, size: int) -> None:
    if size > MAX_FILES_BYTES:
        raise BadInput(f"{label}: larger than the limit of {MAX_FILES_BYTES >> 20} MiB")


def needs_compiler(path: str) -> bool:
    name = PurePosixPath(path)
    return name.suffix in _COMPILED_SOURCE or name.name == "CMakeLists.txt"


def is_metadata(path: str) -> bool:
    return path.partition("/")[0].endswith(_METADATA)


def is_leftover(path: str) -> bool:
    """Whether its name, or a folder's, is one that editors and `patch` give to backups."""
    parts = path.split("/")
    return any(map(_LEFTOVER.search, parts[:-1] if path.endswith(".py") else parts))


def as_text(content: bytes | None) -> str | None:
    """None for no file, and for one that a diff can't describe."""
    if content is None or b"\0" in content:
        return None
    try:
        return content.decode()
    except UnicodeDecodeError:
        return None


def listed(names: Iterable[str], most: int = 5) -> str:
    ordered = sorted(set(names))
    more = f" and {len(ordered) - most} more" if len(ordered) > most else ""
    return ", ".join(ordered[:most]) + more


def _is_backup(change: FileChange, pristine: dict[str, bytes]) -> bool:
    if change.old is not None:
        return False
    is_copy = not change.path.endswith(".py") and any(
        change.path.startswith(path) and change.new == content for path, content in pristine.items()
    )
    return is_copy or is_leftover(change.path)


def is_repository_only(path: str) -> bool:
    """Whether it is in a part of a source repository that no wheel installs."""
    top, slash, _ = path.partition("/")
    if top.startswith("."):
        return True
    if slash:
        return top in _REPOSITORY_FOLDERS
    return top == "setup.py" or PurePosixPath(top).suffix in _REPOSITORY_SUFFIXES
