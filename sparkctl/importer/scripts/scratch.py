"""A copy of site-packages that a script may change.

An overlay mount would save the copying, but an unprivileged one can't write to files that root
owns, and bubblewrap has it only from 0.10.
"""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from sparkctl.errors import Refused
from sparkctl.importer.capture import FileChange, check_size, listed
from sparkctl.importer.folders import walk

_LARGE = 4 << 20
_Stamp = tuple[int, int, int, int]


class Scratch:
    def __init__(
        self,
        path: Path,
        original: Path,
        pristine: Mapping[str, bytes | None],
        read_only_view: Path | None,
    ) -> None:
        """Copy `original`, with `pristine` in place of the files that it names.

        Gigabytes of libraries are only linked to, if the script will have a `read_only_view`.
        """
        self.path = path
        self._original = original
        self._pristine = pristine
        self._view = read_only_view
        path.mkdir(parents=True)
        present = (name for name, entry in walk(original, follow_links=True) if entry.is_file())
        for name in {*present, *pristine}:
            self._fill(name)
        self._folders = {folder for folder, _, _ in os.walk(path)}
        self._stamps = self._stamp()

    def changes(self) -> list[FileChange]:
        touched = self._touched()
        if odd := [name for name in touched if _is_special(self.path / name)]:
            raise Refused(
                f"a patch set holds only plain files, and these are not: {listed(odd)}",
                "Have the script copy what it now links to.",
            )
        written = (self.path / name for name in touched if (self.path / name).is_file())
        check_size("what the script wrote", sum(path.stat().st_size for path in written))
        found = (FileChange(name, self._old(name), _read(self.path / name)) for name in touched)
        return [change for change in found if change.old != change.new]

    def reset(self) -> None:
        touched = self._touched()
        for name in touched:
            if os.path.isfile(self.path / name):
                (self.path / name).unlink()
        for folder, children, _ in os.walk(self.path):
            if folder not in self._folders:
                shutil.rmtree(folder)
                children.clear()
        for name in self._stamps.keys() & touched:
            self._fill(name)
        self._stamps = self._stamp()

    def _fill(self, name: str) -> None:
        source, copy = self._original / name, self.path / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if name in self._pristine:
            if (content := self._pristine[name]) is not None:
                copy.write_bytes(content)
        elif self._view and source.stat().st_size > _LARGE and not name.endswith(".py"):
            copy.symlink_to(self._view / name)
        else:
            shutil.copyfile(source, copy)

    def _old(self, name: str) -> bytes | None:
        return self._pristine[name] if name in self._pristine else _read(self._original / name)

    def _touched(self) -> list[str]:
        return sorted({name for name, _ in self._stamps.items() ^ self._stamp().items()})

    def _stamp(self) -> dict[str, _Stamp]:
        """The change time is there because `cp -p` and `touch` can't set it back."""
        stamps = {}
        for name, entry in walk(self.path, follow_links=False):
            stat = entry.stat(follow_symlinks=False)
            stamps[name] = (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        return stamps


def _is_special(path: Path) -> bool:
    return path.is_symlink() or (path.exists() and not path.is_file() and not path.is_dir())


def _read(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None
