"""Tries one variant's changes on files in memory: all of them go in, or none."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sparkctl.patching.changes import (
    Change,
    Content,
    Files,
    Substitution,
    WholeFile,
    Writable,
    as_bytes,
    paths_of,
)
from sparkctl.patching.indexed_text import IndexedText

MAX_EXPLAINED = 5


@dataclass(frozen=True)
class Mismatch:
    change: Change
    files: Files
    """As the change found them, for the first `MAX_EXPLAINED`."""


@dataclass(frozen=True)
class Fit:
    files: Files
    """The result, which means nothing if there are mismatches."""
    applied: list[Change]
    skipped: list[Mismatch]
    """Optional edits that were left out."""
    mismatches: list[Mismatch]


class Workspace:
    """A copy of the files, in which those that are edited are indexed for their edits."""

    def __init__(self, files: Files, changes: Sequence[Change]) -> None:
        self._contents: dict[str, Content] = dict(files)
        self._needles: dict[str, set[bytes]] = defaultdict(set)
        for change in changes:
            if isinstance(change, Substitution):
                self._needles[change.path] |= {change.find, change.replace}

    def for_change(self, change: Change) -> Writable:
        content = self._contents[change.path]
        if isinstance(change, Substitution) and isinstance(content, bytes):
            self._contents[change.path] = IndexedText(content, self._needles[change.path])
        return self._contents

    def files(self, paths: Iterable[str] | None = None) -> Files:
        return {path: as_bytes(self._contents[path]) for path in paths or self._contents}


def fit(changes: Sequence[Change], files: Files) -> Fit:
    """Goes on past a mismatch, so that one run reports them all."""
    original, current = Workspace(files, changes), Workspace(files, changes)
    applied: list[Change] = []
    skipped: list[Mismatch] = []
    mismatches: list[Mismatch] = []
    for change in changes:
        contents = current.for_change(change)
        # An insertion still finds its anchor after a script has made it.
        would_repeat = (
            isinstance(change, Substitution)
            and change.is_there(contents)
            and change.is_there(original.for_change(change))
        )
        if change.fits(contents) and not would_repeat:
            change.apply(contents)
            applied.append(change)
        else:
            left_out = skipped if change.optional else mismatches
            # Only the first few are explained, and a copy for each of thousands would add up.
            seen = current.files(paths_of(change)) if len(left_out) < MAX_EXPLAINED else files
            left_out.append(Mismatch(change, seen))
    if not applied and not mismatches:
        return Fit(current.files(), [], [], mismatches=skipped)
    return Fit(current.files(), applied, skipped, mismatches)


def is_applied(changes: Sequence[Change], files: Files) -> bool:
    """Whether the result of the changes is in the files already."""
    view = Workspace(files, changes).for_change
    due = [c for c in changes if not c.optional or c.fits(view(c)) or c.is_there(view(c))]
    # A file that is absent may never have existed here, so a deletion alone shows nothing.
    has_evidence = any(not isinstance(c, WholeFile) or c.content is not None for c in due)
    return has_evidence and (all(c.is_there(view(c)) for c in due) or _can_be_undone(due, files))


def _can_be_undone(changes: Sequence[Change], files: Files) -> bool:
    """Where one edit rewrites another's result, that result shows only on the way back."""
    undone = Workspace(files, changes)
    for change in reversed(changes):
        contents = undone.for_change(change)
        if not change.is_there(contents):
            return False
        if isinstance(change, Substitution):
            change.undo(contents)
    # Edits that swap two texts can be undone on the stock file too.
    return undone.files() != fit(changes, files).files
