"""Applies a diff in memory: exact context, any offset, no fuzz.

Unlike in a patch set, a hunk need not be unique here, because its line number is still known.
"""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from sparkctl.errors import BadInput, Refused
from sparkctl.importer.base import Base
from sparkctl.importer.capture import Capture, FileChange, listed, needs_compiler
from sparkctl.importer.diffs.placing import Placement, find_placement
from sparkctl.importer.diffs.reading import Diff, read_diff
from sparkctl.importer.repository import is_repository_only
from sparkctl.patching import BadDiff, FileDiff, Hunk
from sparkctl.patching.changes import Change, Files, Substitution, diff_changes, paths_of
from sparkctl.patching.conflicts import explain
from sparkctl.patching.diff_reader import split_lines
from sparkctl.patching.fitting import Misfit, is_applied
from sparkctl.text import counted

_MOST_MISFITS_SHOWN = 5


def apply_diff(source: Path, base: Base, folder: str | None = None) -> Capture:
    diff = read_diff(source)
    capture = Capture(description=diff.description, warnings=diff.warnings)
    wanted = _wanted_files(diff, base, folder)
    _account_for(diff.left_out, capture)
    if not wanted:
        others = listed(diff.left_out) or "modes"
        raise Refused(f"{source.name} changes no installed file, only {others}")
    try:
        steps = [diff_changes(file) for file in wanted]
    except BadDiff as error:
        raise BadInput(f"{source}: {error}") from None
    every_step = [step for group in steps for step in group]
    pristine = dict(base.tree.read(sorted({p for step in every_step for p in paths_of(step)})))
    patcher = _Patcher(dict(pristine), capture.warnings)
    for file, group in zip(wanted, steps, strict=True):
        patcher.patch(file, group)
    if patcher.misfits:
        if is_applied(every_step, pristine):
            raise Refused(f"{source.name} changes nothing: {base.label} has its result already")
        raise Refused(
            _report(f"{source.name} does not fit {base.label}", patcher.misfits),
            "Import it against the version that it was made for; `patchset port` carries it on.",
        )
    results = (FileChange(path, old, patcher.files[path]) for path, old in pristine.items())
    capture.keep([change for change in results if change.old != change.new])
    return capture


@dataclass
class _Patcher:
    files: Files
    warnings: list[str]
    misfits: list[Misfit] = field(default_factory=list)

    def patch(self, file: FileDiff, steps: list[Change]) -> None:
        hunks = iter(file.hunks)
        drift = 0
        for step in steps:
            if isinstance(step, Substitution):
                drift = self._substitute(step, next(hunks), drift)
            elif step.fits(self.files):
                step.apply(self.files)
            else:
                self.misfits.append(Misfit(step, dict(self.files)))

    def _substitute(self, step: Substitution, hunk: Hunk, drift: int) -> int:
        """Returns how far the file's lines now are from the diff's own numbers."""
        content = self.files[step.path] or b""
        starts = [content.count(b"\n", 0, offset) for offset in step.matches(self.files[step.path])]
        stated = hunk.line - bool(hunk.old)
        if content and not hunk.old:
            starts = [stated + drift]
            self.warnings.append(f"{step.path}: {step.label} has only its line number to go by")
        if not starts or (hunk.old and step.is_there(self.files)):
            self.misfits.append(Misfit(step, dict(self.files)))
            return drift
        start = min(starts, key=lambda start: abs(start - stated - drift))
        if len(starts) > 1 and start != stated + drift:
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

    def sift(files: list[FileDiff], placement: Placement) -> list[FileDiff]:
        kept = []
        for file in map(placement.place, files):
            path = file.new or file.old or ""
            if is_repository_only(path) and not os.path.isfile(base.folder / path):
                diff.left_out.append(path)
            else:
                kept.append(file)
        return kept

    candidates = diff.files if folder else sift(diff.files, Placement())
    placed = sift(candidates, find_placement(candidates, base, folder))
    return [_under_one_name(file, base) for file in placed]


def _under_one_name(file: FileDiff, base: Base) -> FileDiff:
    if file.verb or file.old is None or file.new is None:
        return file
    name = file.old if os.path.isfile(base.folder / file.old) else file.new
    return replace(file, old=name, new=name)


def _account_for(left_out: list[str], capture: Capture) -> None:
    if compiled := [path for path in left_out if needs_compiler(path)]:
        capture.warnings.append(
            f"not captured: C++ or CUDA sources, which need a rebuild: {listed(compiled)}"
        )
    if others := [path for path in left_out if not needs_compiler(path)]:
        capture.notes.append(f"left out, as no part of an install: {listed(others)}")


def _report(headline: str, misfits: list[Misfit]) -> str:
    lines = [headline, *map(explain, misfits[:_MOST_MISFITS_SHOWN])]
    if hidden := misfits[_MOST_MISFITS_SHOWN:]:
        lines.append(f"{counted(len(hidden), 'more change')} won't fit")
    return "\n".join(lines)
