"""The steps that edits, diffs and files all come down to, over files held in memory."""

from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from itertools import islice

from sparkctl.agent.hashing import digest
from sparkctl.patching.diff_reader import BadDiff, FileDiff, parse_diff
from sparkctl.patching.fields import check_site_path
from sparkctl.patching.indexed_text import IndexedText, Occurrence
from sparkctl.patching.model import Variant

Files = dict[str, bytes | None]
"""Contents by path. None stands for no file."""
Content = bytes | IndexedText | None
Readable = Mapping[str, Content]
Writable = MutableMapping[str, Content]


def as_bytes(content: Content) -> bytes | None:
    return None if content is None else bytes(content)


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
        """The offsets of `find`."""
        return [found.offset for found in self._occurrences(content, self.find)]

    def fits(self, files: Readable) -> bool:
        return self._count(files[self.path], self.find, up_to=2) == 1

    def apply(self, files: Writable) -> None:
        self._swap(files, self.find, self.replace)

    def undo(self, files: Writable) -> None:
        self._swap(files, self.replace, self.find)

    def is_there(self, files: Readable) -> bool:
        """Whether the whole, non-empty `replace` is there once, with no `find` outside it."""
        content = files[self.path]
        if not self.replace or self._count(content, self.replace, up_to=2) != 1:
            return False
        inside = len(self.matches(self.replace))
        return self._count(content, self.find, up_to=inside + 1) == inside

    def _swap(self, files: Writable, old: bytes, new: bytes) -> None:
        text = files[self.path]
        assert isinstance(text, IndexedText)
        (found,) = self._occurrences(text, old)
        text.replace(found, len(old), new)

    def _count(self, content: Content, needle: bytes, up_to: int) -> int:
        return len([*islice(self._occurrences(content, needle), up_to)])

    def _occurrences(self, content: Content, needle: bytes) -> Iterator[Occurrence]:
        if content is None:
            return
        text = IndexedText(content) if isinstance(content, bytes) else content
        ends_file = any(side and not side.endswith(b"\n") for side in (self.find, self.replace))
        for found in text.occurrences(needle):
            if not self.whole_lines or (found.starts_line and (found.ends_file or not ends_file)):
                yield found


@dataclass(frozen=True)
class WholeFile:
    """Adds a file, or replaces or deletes one whose hash is in `base`."""

    label: str
    path: str
    content: bytes | None
    base: tuple[str, ...] = ()
    optional = False

    def fits(self, files: Readable) -> bool:
        current = as_bytes(files[self.path])
        if current is None:
            return not self.base
        return current == self.content or digest(current) in self.base

    def apply(self, files: Writable) -> None:
        files[self.path] = self.content

    def is_there(self, files: Readable) -> bool:
        return as_bytes(files[self.path]) == self.content


@dataclass(frozen=True)
class Rename:
    label: str
    path: str
    source: str
    keeps_source: bool
    optional = False

    def fits(self, files: Readable) -> bool:
        return files[self.source] is not None and files[self.path] is None

    def apply(self, files: Writable) -> None:
        files[self.path] = as_bytes(files[self.source])
        if not self.keeps_source:
            files[self.source] = None

    def is_there(self, files: Readable) -> bool:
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
