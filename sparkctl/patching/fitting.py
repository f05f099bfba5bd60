"""Tries one variant's changes on files in memory: all of them go in, or none."""

from collections.abc import Sequence
from dataclasses import dataclass

from sparkctl.patching.changes import Change, Files, Substitution, WholeFile


@dataclass(frozen=True)
class Misfit:
    change: Change
    files: Files
    """As the change found them."""


@dataclass(frozen=True)
class Fit:
    files: Files
    """The result, which means nothing if there are misfits."""
    applied: list[Change]
    skipped: list[Misfit]
    """Optional edits that were left out."""
    misfits: list[Misfit]


def fit(changes: Sequence[Change], files: Files) -> Fit:
    """Goes on past a misfit, so that one run reports them all."""
    result = Fit(dict(files), [], [], [])
    for change in changes:
        if change.fits(result.files) and not _would_repeat(change, files, result.files):
            change.apply(result.files)
            result.applied.append(change)
        else:
            left_out = result.skipped if change.optional else result.misfits
            left_out.append(Misfit(change, dict(result.files)))
    if not result.applied and not result.misfits:
        return Fit(result.files, [], [], misfits=result.skipped)
    return result


def is_applied(changes: Sequence[Change], files: Files) -> bool:
    """Whether the result of the changes is in the files already."""
    due = [c for c in changes if not c.optional or c.fits(files) or c.is_there(files)]
    # A file that is absent may never have existed here, so a deletion alone shows nothing.
    has_evidence = any(not isinstance(c, WholeFile) or c.content is not None for c in due)
    return has_evidence and (all(c.is_there(files) for c in due) or _can_be_undone(due, files))


def _would_repeat(change: Change, original: Files, current: Files) -> bool:
    """An insertion still finds its anchor after a script has made it."""
    return (
        isinstance(change, Substitution) and change.is_there(original) and change.is_there(current)
    )


def _can_be_undone(changes: Sequence[Change], files: Files) -> bool:
    """Where one edit rewrites another's result, that result shows only on the way back."""
    files, forward = dict(files), fit(changes, files).files
    for change in reversed(changes):
        if not change.is_there(files):
            return False
        if isinstance(change, Substitution):
            change.undo(files)
    # Edits that swap two texts can be undone on the stock file too.
    return files != forward
