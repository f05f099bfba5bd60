"""Lays patch sets over pristine files, one after another, and remembers who changed what."""

from dataclasses import dataclass
from typing import Literal

from sparkctl.patching.changes import Change, Files, changes_of, differing, paths_of
from sparkctl.patching.conflicts import explain
from sparkctl.patching.fitting import MAX_EXPLAINED, Fit, Mismatch, fit, is_applied
from sparkctl.patching.model import PatchSet
from sparkctl.text import counted

State = Literal["applies", "upstream", "not-applicable", "conflict"]


@dataclass(frozen=True)
class Outcome:
    name: str
    version: str
    state: State
    detail: str
    """One line, except for a conflict."""


@dataclass(frozen=True)
class Layer:
    """One patch set that went in."""

    name: str
    position: int
    before: Files
    after: Files

    def changed(self, path: str) -> bool:
        return self.before.get(path) != self.after.get(path)


def paths_needed(patchset: PatchSet) -> set[str]:
    changes = (change for variant in patchset.variants for change in changes_of(variant))
    marked = {marker.file for marker in patchset.upstream}
    return marked.union(*map(paths_of, changes))


class Stack:
    def __init__(self, pristine: Files) -> None:
        self.pristine = pristine
        self.files = pristine
        self.layers: list[Layer] = []

    def add(self, patchset: PatchSet, position: int) -> tuple[State, str]:
        for marker in patchset.upstream:
            if marker.contains.encode() in (self.files[marker.file] or b""):
                quoted = marker.contains.strip().partition("\n")[0]
                return "upstream", marker.note or f"{marker.file} has `{quoted}`"
        variants = [changes_of(variant) for variant in patchset.variants]
        attempts = []
        for number, changes in enumerate(variants, 1):
            if is_applied(changes, self.files):
                return "upstream", self._already_there(patchset, changes)
            attempt = fit(changes, self.files)
            variant = f"variant {number} of {len(variants)}" if len(variants) > 1 else ""
            if not attempt.mismatches:
                return self._accept(
                    Layer(patchset.name, position, self.files, attempt.files), attempt, variant
                )
            attempts.append((variant, attempt))
        variant, closest = min(attempts, key=lambda pair: _distance(pair[1]))
        conflict = self._conflict(patchset.name, closest, variant)
        if source := patchset.source:
            conflict += (
                f"\n{patchset.name}: it comes from {source.url}; if this version has that in "
                "another form, drop the patch set"
            )
        return "conflict", conflict

    def changed(self) -> Files:
        return differing(self.files, self.pristine)

    def _already_there(self, patchset: PatchSet, changes: list[Change]) -> str:
        if not is_applied(changes, self.pristine):
            makers = (layer.name for layer in self.layers if is_applied(changes, layer.after))
            return f"its result is there already, from {next(makers)}"
        merged = f": this version has {patchset.source.url}" if patchset.source else ""
        return f"its result is there already{merged}"

    def _accept(self, layer: Layer, attempt: Fit, variant: str) -> tuple[State, str]:
        if clash := _file_and_folder(layer):
            return "conflict", f"{layer.name}: {clash} can't be both a file and a folder"
        changed = sum(map(layer.changed, layer.after))
        if not changed:
            return "conflict", f"{layer.name}: its edits cancel out, so it changes nothing"
        self.layers.append(layer)
        self.files = layer.after
        notes = [f"{counted(len(attempt.applied), 'change')} in {counted(changed, 'file')}"]
        notes += [variant] if variant else []
        for mismatch in attempt.skipped[:MAX_EXPLAINED]:
            notes.append(f"left out optional {explain(mismatch).splitlines()[0]}")
        if unexplained := attempt.skipped[MAX_EXPLAINED:]:
            notes.append(f"left out {counted(len(unexplained), 'more optional edit')}")
        return "applies", "; ".join(notes)

    def _conflict(self, name: str, attempt: Fit, variant: str) -> str:
        lines = []
        for mismatch in attempt.mismatches[:MAX_EXPLAINED]:
            lines.append(f"{name}: {explain(mismatch)}")
            if other := self._colliding_patchset(mismatch):
                lines.append(f"  {name} collides with {other}, which changes the same place first")
        if hidden := attempt.mismatches[MAX_EXPLAINED:]:
            lines.append(f"{name}: {counted(len(hidden), 'more change')} won't fit")
        if variant:
            lines.append(f"{name}: no variant fits; this is the closest, {variant}")
        return "\n".join(lines)

    def _colliding_patchset(self, mismatch: Mismatch) -> str | None:
        """The earlier patch set before which the change would have fitted."""
        change = mismatch.change
        for layer in reversed(self.layers):
            fitted = change.fits(layer.before) and not change.is_there(layer.before)
            if fitted and (not change.fits(layer.after) or change.is_there(layer.after)):
                return layer.name
        return None


def _distance(attempt: Fit) -> tuple[float, int]:
    share = len(attempt.mismatches) / (len(attempt.mismatches) + len(attempt.applied))
    return share, sum(
        mismatch.files[mismatch.change.path] is None for mismatch in attempt.mismatches
    )


def _file_and_folder(layer: Layer) -> str | None:
    """Before and after both count: an undo must be able to put either back."""
    paths = {
        path
        for files in (layer.before, layer.after)
        for path, content in files.items()
        if content is not None
    }
    folders = {path[:at] for path in paths for at, letter in enumerate(path) if letter == "/"}
    return min(paths & folders, default=None)
