"""Lists folders, and writes them whole or not at all."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_IGNORED = re.compile(r"__pycache__|.*\.pyc|\.sparkctl|\.git|\.DS_Store|\._.*")


def walk(root: Path, *, follow_links: bool) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Each file with its relative path, but for what Python, git, macOS and sparkctl leave."""
    pending = [(os.fspath(root), "", frozenset({os.path.realpath(root)}))]
    while pending:
        folder, prefix, entered = pending.pop()
        with os.scandir(folder) as entries:
            for entry in entries:
                if _IGNORED.fullmatch(entry.name):
                    continue
                if not entry.is_dir(follow_symlinks=follow_links):
                    yield prefix + entry.name, entry
                elif not entry.is_symlink():
                    pending.append((entry.path, f"{prefix}{entry.name}/", entered))
                elif (target := os.path.realpath(entry.path)) not in entered:
                    pending.append((entry.path, f"{prefix}{entry.name}/", entered | {target}))


def files(root: Path) -> list[str]:
    return sorted(path for path, entry in walk(root, follow_links=True) if entry.is_file())


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """An empty folder, which takes the place of `folder` if the block succeeds."""
    had_parent = folder.parent.exists()
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".sparkctl-", dir=folder.parent) as temporary:
            new = Path(temporary, "new")
            new.mkdir()
            yield new
            if os.path.lexists(folder):
                folder.rename(Path(temporary, "old"))
            new.rename(folder)
    finally:
        if not had_parent:
            with suppress(OSError):
                folder.parent.rmdir()
