"""Parses unified diffs, git's and plain ones, byte for byte."""

import codecs
import io
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import AnyStr

from sparkctl.documents import decode, read_bytes

_HUNK_HEADER = re.compile(rb"@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@")
_GIT_NAMES = re.compile(rb'diff --git ("(?:[^"\\]|\\.)*"|.+?) ("(?:[^"\\]|\\.)*"|b/.+|\S+)\n')
_GIT_FIELD = re.compile(
    rb"(index|(?:old|new|new file|deleted file) mode|(?:rename|copy) (?:from|to)"
    rb"|(?:dis)?similarity index) (.*)\n"
)
# `diff -N` dates a missing file at the epoch, in local time.
_EPOCH = re.compile(rb"(?:1970-01-01|1969-12-31) ")
# A date follows a tab, unless an editor has made spaces of it.
_AFTER_NAME = re.compile(rb"\t| +(?=\d{4}-\d\d-\d\d \d\d:|\([^/]*\)$)")
_BINARY = (b"GIT binary patch", b"Binary files ")
_NO_BINARY = "a diff can't carry a binary file; list it under `files`"
_BYTECODE = re.compile(rb"(?:diff --git|Binary files) .*\.pyc\b")
_SAVED_ON_WINDOWS = re.compile(
    rb"\A(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff|[^\n]*\r@@ )|^@@ [^\n]*\r$", re.MULTILINE
)
_DAMAGE = {
    rb"^(?:\x1b\[[\d;]*m)+@@ ": "it has colour codes; make it with --color=never",
    rb"^\*{15}.*\n\*\*\* \d": "it is a context diff; make it with `diff -u`",
    rb"\A\s*?[ \t]+(?:diff|---) (?s:.*?)^[ \t]+@@ -": "its lines are indented; remove the indent",
    rb"^--- .*[ \t]\n\+\+\+ .*[ \t]\n@@ .*[ \t]\n(?:.*[ \t]\n|\n)+\Z": (
        "every line ends in blanks, as when copied from a terminal; remove them"
    ),
}


class BadDiff(ValueError):
    """The text is not a diff that can be applied exactly."""


@dataclass(frozen=True)
class Hunk:
    old: bytes
    new: bytes
    line: int
    """Where the old text began in the author's file."""


@dataclass(frozen=True)
class FileDiff:
    old: str | None
    """None for a new file."""
    new: str | None
    """None for a deleted file."""
    hunks: tuple[Hunk, ...] = ()
    verb: str | None = None
    """Git's `rename` or `copy`. Without one, two names are two copies of one file."""


def split_lines(text: AnyStr) -> list[AnyStr]:
    """Only a newline ends a line, as in diff and git: no form feed, and no carriage return."""
    if isinstance(text, bytes):
        return io.BytesIO(text).readlines()
    return io.StringIO(text, newline="\n").readlines()


def as_written(path: Path) -> bytes:
    """A diff file's bytes. Carriage returns are the patched file's, unless headers have them."""
    diff = read_bytes(path)
    return decode(diff, str(path)).encode() if _SAVED_ON_WINDOWS.search(diff) else diff


def damage(diff: bytes) -> str | None:
    """What keeps a text that is meant as a diff from being an exact one."""
    found = (cause for sign, cause in _DAMAGE.items() if re.search(sign, diff, re.MULTILINE))
    return next(found, None)


def parse_diff(diff: bytes) -> list[FileDiff]:
    """The files that a diff changes, named without the a/ and b/ or old/ and new/ before them."""
    if cause := damage(diff):
        raise BadDiff(cause)
    reader = _Reader(diff)
    files = reader.files()
    if not files:
        raise BadDiff("there is no unified diff in it; make one with `git diff` or `diff -u`")
    roots = _roots(reader.compared)
    return [replace(f, old=_rerooted(f.old, roots), new=_rerooted(f.new, roots)) for f in files]


class _Reader:
    def __init__(self, diff: bytes) -> None:
        self._lines = split_lines(diff if diff.endswith(b"\n") else diff + b"\n")
        self._at = 0
        self.compared: list[tuple[str, str]] = []

    def files(self) -> list[FileDiff]:
        found = []
        while line := self._peek():
            if _BYTECODE.match(line):
                self._at += 1  # Two installs that have run differ in it, and it is rebuilt.
            elif line.startswith(b"diff --git "):
                found.append(self._git_file())
            elif self._at_names():
                found.append(self._plain_file())
            elif line.startswith(b"Binary files "):
                raise self._fault(_NO_BINARY)
            elif line.startswith(b"Only in ") and line.endswith(b".py\n"):
                raise self._fault("the diff lacks this file's contents; make it with `diff -ruN`")
            elif _HUNK_HEADER.match(line):
                raise self._fault("this hunk follows no ---/+++ header and no other hunk")
            elif line.startswith(b"@@") and found:
                raise self._fault("expected a hunk, which starts like @@ -1,3 +1,4 @@")
            else:
                self._at += 1
        return found

    def _peek(self, ahead: int = 0) -> bytes:
        index = self._at + ahead
        return self._lines[index] if index < len(self._lines) else b""

    def _take(self) -> bytes:
        self._at += 1
        return self._peek(-1)

    def _fault(self, message: str) -> BadDiff:
        return BadDiff(f"line {min(self._at + 1, len(self._lines))}: {message}")

    def _at_names(self) -> bool:
        return self._peek().startswith(b"--- ") and self._peek(1).startswith(b"+++ ")

    def _git_file(self) -> FileDiff:
        names = _GIT_NAMES.fullmatch(self._take())
        fields = {}
        while field := _GIT_FIELD.fullmatch(self._peek()):
            if field[2].endswith((b"120000", b"160000")):
                raise self._fault("links and submodules can't be patched")
            fields[field[1].decode()] = field[2]
            self._at += 1
        if self._peek().startswith(_BINARY):
            raise self._fault(_NO_BINARY)
        file = self._plain_file() if self._at_names() else None
        for verb in ("rename", "copy"):
            if f"{verb} from" in fields and f"{verb} to" in fields:
                old, new = _unquote(fields[f"{verb} from"]), _unquote(fields[f"{verb} to"])
                return FileDiff(f"a/{old}", f"b/{new}", file.hunks if file else (), verb)
        if names:
            self.compared.append((_unquote(names[1]), _unquote(names[2])))
        if file:
            return file
        if names and "new file mode" in fields:
            return FileDiff(None, _unquote(names[2]))
        if names and "deleted file mode" in fields:
            return FileDiff(_unquote(names[1]), None)
        raise self._fault("the file above has no hunks; a change of mode alone is not supported")

    def _plain_file(self) -> FileDiff:
        old, old_date = _name_and_date(self._take())
        new, new_date = _name_and_date(self._take())
        hunks = []
        while header := _HUNK_HEADER.match(self._peek()):
            hunks.append(self._hunk(header))
        if not hunks or old == new == "/dev/null":
            raise self._fault("expected a file's hunk, which starts like @@ -1,3 +1,4 @@")
        self.compared.append((old, new))
        if old == "/dev/null" or (_EPOCH.match(old_date) and not hunks[0].old):
            return FileDiff(None, new, tuple(hunks))
        if new == "/dev/null" or (_EPOCH.match(new_date) and not hunks[0].new):
            return FileDiff(old, None, tuple(hunks))
        return FileDiff(old, new, tuple(hunks))

    def _hunk(self, header: re.Match[bytes]) -> Hunk:
        self._at += 1
        wanted = int(header[2] or 1), int(header[3] or 1)
        old: list[bytes] = []
        new: list[bytes] = []
        # Editors strip the lone space from an empty line of context.
        sides = {b" ": (old, new), b"\n": (old, new), b"-": (old,), b"+": (new,)}
        while (len(old), len(new)) != wanted:
            mark = self._peek()[:1]
            if mark not in sides or len(old) > wanted[0] or len(new) > wanted[1]:
                raise self._fault(f"the hunk {header[0].decode()} does not have that many lines")
            text = self._take()[1:] or b"\n"
            if self._peek().startswith(b"\\"):
                text = text.removesuffix(b"\n")
                self._at += 1
            for side in sides[mark]:
                side.append(text)
        if self._at_stray_change():
            raise self._fault(f"the hunk {header[0].decode()} has more lines than it says")
        return Hunk(b"".join(old), b"".join(new), int(header[1]))

    def _at_stray_change(self) -> bool:
        ahead = 0
        while self._peek(ahead).startswith((b" ", b"\n")):
            ahead += 1
        line = self._peek(ahead)
        is_separator = line.startswith(b"--- ") or line.rstrip() in (b"--", b"---")
        return line.startswith((b"+", b"-")) and not is_separator


def _name_and_date(line: bytes) -> tuple[str, bytes]:
    name, *date = _AFTER_NAME.split(line[4:].rstrip(), maxsplit=1)
    return _unquote(name.rstrip()), b"".join(date)


def _unquote(name: bytes) -> str:
    if name.startswith(b'"') and name.endswith(b'"'):
        try:
            name = codecs.decode(name[1:-1], "unicode_escape").encode("latin-1")
        except UnicodeError:
            raise BadDiff(f"the file name {name!r} has a broken escape") from None
    return name.decode(errors="surrogateescape")


def _roots(compared: list[tuple[str, str]]) -> dict[str, str]:
    """What each of the two folders that were compared stands for in site-packages."""
    roots = {"a": "", "b": ""}
    for old, new in compared:
        (old_top, _, old_rest), (new_top, _, new_rest) = old.partition("/"), new.partition("/")
        if old_top and new_top and old_top != new_top and old_rest and old_rest == new_rest:
            is_package = "vllm" in (old_top, new_top) and not old_rest.startswith("vllm/")
            return roots | dict.fromkeys((old_top, new_top), "vllm/" if is_package else "")
    return roots


def _rerooted(name: str | None, roots: dict[str, str]) -> str | None:
    top, _, rest = (name or "").partition("/")
    return roots[top] + rest if rest and top in roots else name
