"""The steps that edits, diffs and files all come down to, over files held in memory."""

from dataclasses import dataclass

from sparkctl.agent.hashing import digest
from sparkctl.patching.diff_reader import BadDiff, FileDiff, parse_diff
from sparkctl.patching.fields import check_site_path
from sparkctl.patching.model import Variant

Files = dict[str, bytes | None]
"""Contents by path. None stands for no file."""


def differing(files: Files, pristine: Files) -> Files:
    return {path: files[path] for path in sorted(files) if files[path] != pristine[path]}


@dataclass(frozen=True)
class Substitution:
    """An edit, or a hunk of a diff."""

    label: str
    path: str
    find: bytes
    replace: bytes
    optional: bool = False
    whole_lines: bool = False

    def matches(self, content: bytes | None) -> list[int]:
        return self._offsets(content, self.find)

    def fits(self, files: Files) -> bool:
        return len(self.matches(files[self.path])) == 1

    def apply(self, files: Files) -> None:
        self._swap(files, self.find, self.replace)

    def undo(self, files: Files) -> None:
        self._swap(files, self.replace, self.find)

    def is_there(self, files: Files) -> bool:
        """Whether the whole, non-empty `replace` is there once, with no `find` outside it."""
        content = files[self.path]
        results = self._offsets(content, self.replace) if self.replace else []
        if len(results) != 1:
            return False
        last = results[0] + len(self.replace) - len(self.find)
        return all(results[0] <= offset <= last for offset in self.matches(content))

    def _swap(self, files: Files, old: bytes, new: bytes) -> None:
        content = files[self.path] or b""
        (start,) = self._offsets(content, old)
        files[self.path] = content[:start] + new + content[start + len(old) :]

    def _offsets(self, content: bytes | None, text: bytes) -> list[int]:
        """Overlapping occurrences count. A hunk with no old lines fits only an empty file."""
        if content is None or not text:
            return [0] if content == b"" else []
        offsets = []
        offset = content.find(text)
        while offset != -1:
            if not self.whole_lines or self._is_on_lines(content, offset, offset + len(text)):
                offsets.append(offset)
            offset = content.find(text, offset + 1)
        return offsets

    def _is_on_lines(self, content: bytes, start: int, end: int) -> bool:
        ends_file = any(side and not side.endswith(b"\n") for side in (self.find, self.replace))
        starts_line = start == 0 or content.startswith(b"\n", start - 1)
        return starts_line and (end == len(content) or not ends_file)


@dataclass(frozen=True)
class WholeFile:
    """Adds a file, or replaces or deletes one whose hash is in `base`."""

    label: str
    path: str
    content: bytes | None
    base: tuple[str, ...] = ()
    optional = False

    def fits(self, files: Files) -> bool:
        current = files[self.path]
        if current is None:
            return not self.base
        return current == self.content or digest(current) in self.base

    def apply(self, files: Files) -> None:
        files[self.path] = self.content

    def is_there(self, files: Files) -> bool:
        return files[self.path] == self.content


@dataclass(frozen=True)
class Rename:
    label: str
    path: str
    source: str
    keeps_source: bool
    optional = False

    def fits(self, files: Files) -> bool:
        return files[self.source] is not None and files[self.path] is None

    def apply(self, files: Files) -> None:
        files[self.path] = files[self.source]
        if not self.keeps_source:
            files[self.source] = None

    def is_there(self, files: Files) -> bool:
        source_is_there = files[self.source] is not None
        return files[self.path] is not None and source_is_there == self.keeps_source


Change = Substitution | WholeFile | Rename


def paths_of(change: Change) -> tuple[str, ...]:
    return (change.source, change.path) if isinstance(change, Rename) else (change.path,)


def changes_of(variant: Variant) -> list[Change]:
    """A variant's steps in the order of applying: files, edits, then the diff."""
    changes: list[Change] = [
        WholeFile("files", path, file.content, file.base) for path, file in variant.files.items()
    ]
    changes += [
        Substitution(
            f"edit {number}", edit.file, edit.find.encode(), edit.replace.encode(), edit.optional
        )
        for number, edit in enumerate(variant.edits, 1)
    ]
    if variant.diff is not None:
        changes += [change for file in parse_diff(variant.diff) for change in diff_changes(file)]
    return changes


def diff_changes(file: FileDiff) -> list[Change]:
    try:
        old, new = (check_site_path(name) if name is not None else "" for name in _names(file))
    except ValueError as error:
        raise BadDiff(str(error)) from None
    if not old:
        return [WholeFile("diff", new, b"".join(hunk.new for hunk in file.hunks))]
    if not new:
        return [WholeFile("diff", old, None, (digest(b"".join(hunk.old for hunk in file.hunks)),))]
    hunks: list[Change] = [
        Substitution(f"hunk {number}", new, hunk.old, hunk.new, whole_lines=True)
        for number, hunk in enumerate(file.hunks, 1)
    ]
    return hunks if old == new else [Rename("diff", new, old, file.verb == "copy"), *hunks]


def _names(file: FileDiff) -> tuple[str | None, str | None]:
    """Outside git, x.py.orig against x.py, or x.py against x.py.new, is a change to x.py."""
    if file.verb or file.old is None or file.new is None:
        return file.old, file.new
    name = file.old if file.new.startswith(file.old) else file.new
    return name, name
