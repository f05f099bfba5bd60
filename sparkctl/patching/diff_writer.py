"""Writes diffs that git, patch and a patch set's `diff` all read."""

import difflib
from collections.abc import Mapping

from sparkctl.patching.changes import Files, Substitution
from sparkctl.patching.diff_reader import split_lines
from sparkctl.patching.fitting import fit

_Group = list[tuple[str, int, int, int, int]]


def unified_diff(
    before: Mapping[str, bytes | None], after: Mapping[str, bytes | None], *, context: int = 3
) -> str:
    """A git-style diff. A file gets more context where a hunk would not be unique with less.

    Bytes that are not UTF-8 come as lone surrogates: encode with errors="surrogateescape".
    """
    diffs = (
        _file_diff(path, before.get(path), after.get(path), context)
        for path in sorted({*before, *after})
        if before.get(path) != after.get(path)
    )
    return b"".join(diffs).decode(errors="surrogateescape")


def _file_diff(path: str, old: bytes | None, new: bytes | None, context: int) -> bytes:
    a, b = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    header = f"diff --git {a} {b}\n"
    if old is None:
        header, a = header + "new file mode 100644\n", "/dev/null"
    if new is None:
        header, b = header + "deleted file mode 100644\n", "/dev/null"
    old, new = old or b"", new or b""
    if b"\0" in old or b"\0" in new:
        return f"{header}Binary files {a} and {b} differ\n".encode()
    if old == new:
        return header.encode()
    tab = "\t" if " " in path else ""
    return f"{header}--- {a}{tab}\n+++ {b}{tab}\n".encode() + _hunks(old, new, context)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '\\"') + '"' if '"' in name else name


def _hunks(old: bytes, new: bytes, context: int) -> bytes:
    a, b = split_lines(old), split_lines(new)
    while True:
        groups: list[_Group] = [
            list(group)
            for group in difflib.SequenceMatcher(None, a, b).get_grouped_opcodes(context)
        ]
        if context >= len(a) or _reapplies(groups, a, b):
            return b"".join(_hunk(group, a, b) for group in groups)
        context += 1 + context // 4


def _reapplies(groups: list[_Group], a: list[bytes], b: list[bytes]) -> bool:
    hunks = [
        Substitution("", "", b"".join(a[old]), b"".join(b[new]), whole_lines=True)
        for old, new in map(_spans, groups)
    ]
    files: Files = {"": b"".join(a)}
    attempt = fit(hunks, files)
    return not attempt.misfits and attempt.files[""] == b"".join(b)


def _spans(group: _Group) -> tuple[slice, slice]:
    return slice(group[0][1], group[-1][2]), slice(group[0][3], group[-1][4])


def _hunk(group: _Group, a: list[bytes], b: list[bytes]) -> bytes:
    old, new = _spans(group)
    rows = [f"@@ -{_range(old)} +{_range(new)} @@\n".encode()]
    for tag, i, i_end, j, j_end in group:
        rows += [(b" " if tag == "equal" else b"-") + line for line in a[i:i_end]]
        if tag != "equal":
            rows += [b"+" + line for line in b[j:j_end]]
    return b"".join(
        row if row.endswith(b"\n") else row + b"\n\\ No newline at end of file\n" for row in rows
    )


def _range(span: slice) -> str:
    length = span.stop - span.start
    return f"{span.start + 1 if length else span.start},{length}"
