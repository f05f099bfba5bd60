"""Imports diffs as people find them: at any strip level, and with a whole repository's files.

A hunk needs exact context, at any offset. Unlike in a patch set it need not be unique, because its
line number is still known.
"""

import email
import email.policy
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from sparkctl.errors import BadInput, Refused
from sparkctl.importer.base import Base
from sparkctl.importer.capture import (
    Capture,
    FileChange,
    is_repository_only,
    listed,
    needs_compiler,
)
from sparkctl.importer.folders import files
from sparkctl.patching import BadDiff, FileDiff, Hunk, parse_diff
from sparkctl.patching.changes import Change, Files, Substitution, diff_changes, paths_of
from sparkctl.patching.conflicts import explain
from sparkctl.patching.diff_reader import as_written, damage, split_lines
from sparkctl.patching.fitting import MAX_EXPLAINED, Mismatch, fit, is_applied
from sparkctl.text import counted

EXPORT_MARK = "# Written by sparkctl"
"""Starts a diff whose paths are all meant for site-packages, as they stand."""

_HEADERS = re.compile(rb"^(--- .*\n\+\+\+ .*\n@@ |diff --git )", re.MULTILINE)
# Git's ---/+++ lines follow a header of its own, and a plain diff's can follow a hunk.
_SECTION = re.compile(rb"^(?=diff )|^(?:[-+ \\].*)?\n(?=--- .*\n\+\+\+ .*\n@@ )", re.MULTILINE)
_GIT_NAME = re.compile(rb'diff --git .* "?b/([^"\n]+)')
_MODE_ONLY = re.compile(rb"diff --git .*\nold mode .*\nnew mode .*\n(?!index|---|similarity)")
_ONLY_IN = re.compile(
    rb"^Only in (.+?)/?: (?!__pycache__$|.*\.(?:pyc|orig|rej)$)(.+)$", re.MULTILINE
)
_UP_TO_SITE_PACKAGES = re.compile(r"^(.*/)?(site|dist)-packages/")


@dataclass
class Diff:
    files: list[FileDiff] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    description: str = ""
    warnings: list[str] = field(default_factory=list)
    is_export: bool = False


@dataclass(frozen=True)
class Placement:
    """Like `patch -p STRIP -d FOLDER`, once any a/ and b/ are gone."""

    strip: int = 0
    folder: str = ""

    def path(self, name: str) -> str:
        if _UP_TO_SITE_PACKAGES.match(name):
            return _UP_TO_SITE_PACKAGES.sub("", name)
        parts = _parts(name)
        return "/".join([*_parts(self.folder), *parts[min(self.strip, len(parts) - 1) :]])

    def place(self, file: FileDiff) -> FileDiff:
        return replace(
            file, old=file.old and self.path(file.old), new=file.new and self.path(file.new)
        )


def apply_diff(content: bytes, label: str, base: Base, folder: str | None = None) -> Capture:
    """`folder` is where in site-packages its paths start, if that is not to be worked out."""
    diff = _read_diff(content, label)
    capture = Capture(description=diff.description, warnings=diff.warnings)
    wanted = _wanted_files(diff, base, folder)
    _note_left_out(diff.left_out, capture)
    if not wanted:
        others = listed(diff.left_out) or "modes"
        raise Refused(f"{label} changes no installed file, only {others}")
    try:
        steps = [diff_changes(file) for file in wanted]
    except BadDiff as error:
        raise BadInput(f"{label}: {error}") from None
    every_step = [step for group in steps for step in group]
    pristine = dict(base.tree.read(sorted({p for step in every_step for p in paths_of(step)})))
    patcher = _Patcher(dict(pristine), capture.warnings)
    for file, group in zip(wanted, steps, strict=True):
        patcher.patch(file, group)
    if patcher.mismatches:
        if is_applied(every_step, pristine):
            raise Refused(f"{label} changes nothing: {base.label} has its result already")
        raise Refused(
            _report(f"{label} does not fit {base.label}", patcher.mismatches),
            "Import it against the version that it was made for; `patchset port` carries it on.",
        )
    results = (FileChange(path, old, patcher.files[path]) for path, old in pristine.items())
    capture.keep([change for change in results if change.old != change.new])
    return capture


@dataclass
class _Patcher:
    files: Files
    warnings: list[str]
    mismatches: list[Mismatch] = field(default_factory=list)

    def patch(self, file: FileDiff, steps: list[Change]) -> None:
        hunks = iter(file.hunks)
        shift = 0
        for step in steps:
            if isinstance(step, Substitution):
                shift = self._substitute(step, next(hunks), shift)
            elif step.fits(self.files):
                self.files = fit([step], self.files).files
            else:
                self.mismatches.append(Mismatch(step, dict(self.files)))

    def _substitute(self, step: Substitution, hunk: Hunk, shift: int) -> int:
        """Returns how far the file's lines now are from the diff's own numbers."""
        content = self.files[step.path] or b""
        starts = [content.count(b"\n", 0, offset) for offset in step.matches(self.files[step.path])]
        stated = hunk.line - bool(hunk.old)
        if content and not hunk.old:
            starts = [stated + shift]
            self.warnings.append(f"{step.path}: {step.label} has only its line number to go by")
        if not starts or (hunk.old and step.is_there(self.files)):
            self.mismatches.append(Mismatch(step, dict(self.files)))
            return shift
        start = min(starts, key=lambda start: abs(start - stated - shift))
        if len(starts) > 1 and start != stated + shift:
            self.warnings.append(
                f"{step.path}: {step.label} fits in {len(starts)} places; "
                f"took the nearest to its line number, line {start + 1}"
            )
        lines, old, new = map(split_lines, (content, hunk.old, hunk.new))
        self.files[step.path] = b"".join([*lines[:start], *new, *lines[start + len(old) :]])
        return start - stated + len(new) - len(old)


def _wanted_files(diff: Diff, base: Base, folder: str | None) -> list[FileDiff]:
    """Placed in site-packages. Those with no place there join `diff.left_out`."""
    if diff.is_export:
        return diff.files

    def installed_only(files: list[FileDiff], placement: Placement) -> list[FileDiff]:
        kept = []
        for file in map(placement.place, files):
            path = file.new or file.old or ""
            if is_repository_only(path) and not os.path.isfile(base.folder / path):
                diff.left_out.append(path)
            else:
                kept.append(file)
        return kept

    candidates = diff.files if folder else installed_only(diff.files, Placement())
    placed = installed_only(candidates, _find_placement(candidates, base, folder))
    return [_under_one_name(file, base) for file in placed]


def _under_one_name(file: FileDiff, base: Base) -> FileDiff:
    if file.verb or file.old is None or file.new is None:
        return file
    name = file.old if os.path.isfile(base.folder / file.old) else file.new
    return replace(file, old=name, new=name)


def _note_left_out(left_out: list[str], capture: Capture) -> None:
    if compiled := [path for path in left_out if needs_compiler(path)]:
        capture.warnings.append(
            f"not captured: C++ or CUDA sources, which need a rebuild: {listed(compiled)}"
        )
    if others := [path for path in left_out if not needs_compiler(path)]:
        capture.notes.append(f"left out, as no part of an install: {listed(others)}")


def _report(headline: str, mismatches: list[Mismatch]) -> str:
    lines = [headline, *map(explain, mismatches[:MAX_EXPLAINED])]
    if hidden := mismatches[MAX_EXPLAINED:]:
        lines.append(f"{counted(len(hidden), 'more change')} won't fit")
    return "\n".join(lines)


def is_diff(path: Path) -> bool:
    if path.suffix in (".diff", ".patch"):
        return True
    if path.suffix in (".py", ".sh"):
        return False
    content = as_written(path)
    is_script = content.startswith(b"#!")
    return not is_script and bool(_HEADERS.search(content) or damage(content))


def _read_diff(content: bytes, label: str) -> Diff:
    diff = Diff(
        description=_description(content),
        is_export=content.startswith(EXPORT_MARK.encode()),
    )
    if named := [b"/".join(parts).decode(errors="replace") for parts in _ONLY_IN.findall(content)]:
        diff.warnings.append(f"not captured, since `diff` ran without -N: {listed(named)}")
    # Filtered before parsing, since a picture under docs/ is no reason to refuse.
    wanted = b"".join(
        _filtered(section, diff) for section in _sections(_ONLY_IN.sub(b"#", content))
    )
    try:
        is_all_left_out = _HEADERS.search(content) and not _HEADERS.search(wanted)
        diff.files = [] if is_all_left_out else parse_diff(wanted)
    except BadDiff as error:
        raise BadInput(f"{label}: {error}") from None
    return diff


def _sections(content: bytes) -> list[bytes]:
    starts = [found.end() for found in _SECTION.finditer(content)]
    return [content[start:end] for start, end in pairwise([0, *starts, len(content)])]


def _filtered(section: bytes, diff: Diff) -> bytes:
    """An unwanted file becomes filler lines, so that errors still name the right line."""
    header = _GIT_NAME.match(section)
    name = header[1].decode(errors="replace") if header else None
    if name is None or diff.is_export:
        return section
    if is_repository_only(name):
        diff.left_out.append(name)
    elif _MODE_ONLY.match(section):
        diff.warnings.append(f"not captured: the new mode of {name}")
    else:
        return section
    return b"#\n" * section.count(b"\n")


def _description(content: bytes) -> str:
    """A commit's message, or whatever else comes before the first file."""
    first_file = _HEADERS.search(content)
    preamble = content[: first_file.start() if first_file else 0]
    if not re.match(rb"From[ :]", preamble):
        text = preamble.decode(errors="replace")
        return re.sub(r"(?m)^(# ?|(diff|Index:|Only in|====).*)", "", text).strip()
    mail = email.message_from_string(preamble.decode(errors="replace"), policy=email.policy.default)
    subject = re.sub(r"^\[PATCH[^\]]*\] *", "", str(mail["subject"] or ""))
    body = re.split(r"(?m)^---$", str(mail.get_payload()))[0]
    return f"{subject}\n\n{body.strip()}".strip()


def _find_placement(diff: Sequence[FileDiff], base: Base, folder: str | None) -> Placement:
    """The one under which most of the files exist."""
    depth = max((len(_parts(name)) for file in diff for name in _names(file)), default=1)
    direct = [Placement(strip, folder or "") for strip in range(depth)]
    best = max(direct, key=lambda placement: _score(placement, diff, base))
    if folder is not None or any(_score(best, diff, base)):
        return best
    return _within_package(diff, base) or best


def _within_package(diff: Sequence[FileDiff], base: Base) -> Placement | None:
    """For a diff made inside vllm/, or deeper still."""
    changed = next((file for file in diff if file.old and file.new), None)
    if changed is None:
        return None
    installed = files(base.folder)
    parts = _parts(changed.new or "")
    for strip in range(len(parts)):
        ending = "/" + "/".join(parts[strip:])
        folders = [path.removesuffix(ending) for path in installed if path.endswith(ending)]
        candidates = [Placement(strip, folder) for folder in folders]
        fitting = [each for each in candidates if _has_hunks(each.place(changed), base)]
        if len(fitting) > 1:
            raise Refused(
                f"{changed.new} could be in any of {listed(each.folder for each in fitting)}",
                "Choose one with --directory.",
            )
        if fitting or len(candidates) == 1:
            return (fitting or candidates)[0]
    return None


def _score(placement: Placement, diff: Sequence[FileDiff], base: Base) -> tuple[int, int]:
    """How many of the files exist; and for new ones, how many of their packages."""
    paths = {path for file in diff for path in _names(placement.place(file))}
    packages = [path.partition("/")[0] for path in paths if "/" in path]
    return (
        sum(os.path.isfile(base.folder / path) for path in paths),
        sum(os.path.isdir(base.folder / package) for package in packages),
    )


def _has_hunks(file: FileDiff, base: Base) -> bool:
    content = base.read(file.new or "") or b""
    return all(hunk.old in content for hunk in file.hunks)


def _names(file: FileDiff) -> list[str]:
    return [name for name in (file.old, file.new) if name]


def _parts(name: str) -> list[str]:
    return [part for part in name.split("/") if part not in ("", ".")]
