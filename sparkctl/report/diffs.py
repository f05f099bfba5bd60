"""A unified diff, file by file, with line numbers."""

import re
from dataclasses import dataclass, field
from typing import Literal

_Kind = Literal["same", "added", "removed", "note"]
_HEADER = re.compile(r'diff --git "?a/(.*?)"? "?b/\1"?')
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")


@dataclass(frozen=True)
class Line:
    kind: _Kind
    text: str
    old: int | None = None
    new: int | None = None


@dataclass
class FileDiff:
    lines: list[Line] = field(default_factory=list)
    _old: int = 0
    _new: int = 0
    _in_hunks: bool = False

    def count(self, kind: str) -> int:
        return sum(line.kind == kind for line in self.lines)

    def read(self, text: str) -> None:
        if hunk := _HUNK.match(text):
            self._old, self._new, self._in_hunks = int(hunk[1]), int(hunk[2]), True
        if hunk or text.startswith(("\\", "Binary files ")):
            self.lines.append(Line("note", text))
        elif self._in_hunks:
            old = None if text[:1] == "+" else self._old
            new = None if text[:1] == "-" else self._new
            kind: _Kind = "added" if old is None else "removed" if new is None else "same"
            self.lines.append(Line(kind, text, old, new))
            self._old += old is not None
            self._new += new is not None


def files_in(diff: str) -> dict[str, FileDiff]:
    files: dict[str, FileDiff] = {}
    current = FileDiff()
    for text in diff.removesuffix("\n").split("\n"):
        if header := _HEADER.fullmatch(text):
            current = files[header[1].replace('\\"', '"')] = FileDiff()
        else:
            current.read(text)
    return files
