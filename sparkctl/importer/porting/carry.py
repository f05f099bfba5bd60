"""Carries changes from the files of one version to those of another."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sparkctl.importer.capture import FileChange, as_text, listed
from sparkctl.importer.porting.merge import Merged, merge
from sparkctl.importer.porting.moved import Code, OldFile, Upgrade
from sparkctl.patching.diff_reader import split_lines
from sparkctl.patching.diff_writer import Region, regions

_LINES_AROUND = 3


@dataclass
class Carried:
    files: dict[str, bytes | None] = field(default_factory=dict)
    """The new version's files with the changes, and with markers where they conflict."""
    notes: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)


@dataclass
class Carrier:
    name: str
    upgrade: Upgrade
    result: Carried = field(default_factory=Carried)

    def carry(self, changes: Sequence[FileChange]) -> Carried:
        for change in changes:
            old, new = as_text(change.old), as_text(change.new)
            if old and new is not None:
                file = OldFile(change.path, split_lines(old))
                edits = regions(file.lines, split_lines(new))
                self._carry_edits(file, [Code(file, edit) for edit in edits])
            else:
                self._carry_whole(change)
        return self.result

    def _carry_whole(self, change: FileChange) -> None:
        """A file that is added, deleted or binary."""
        upstream = self.upgrade.new.read(change.path)
        if upstream == change.new:
            self.result.notes.append(f"{change.path}: upstream has made the same change")
        elif upstream == change.old:
            self.result.files[change.path] = change.new
        else:
            old, new, theirs = (
                split_lines(as_text(content) or (f"(binary, {label})\n" if content else ""))
                for content, label in zip(
                    (change.old, change.new, upstream), ("old", "patched", "new"), strict=True
                )
            )
            whole = Region(0, len(old), tuple(new))
            self._store(change.path, self._merge(old, [whole], theirs).lines)
            self.result.conflicts.append(f"{change.path}: both sides change the whole file")

    def _carry_edits(self, old: OldFile, edits: Sequence[Code]) -> None:
        path = self._new_name(old)
        destinations = [(code, self._destinations(code, path)) for code in edits]
        if staying := [code for code, paths in destinations if path in paths]:
            self._merge_in_place(old, staying, path)
        for code, paths in destinations:
            for other in paths:
                if other != path:
                    self._follow(code, other)

    def _new_name(self, old: OldFile) -> str:
        if self.upgrade.new.read(old.path) is None:
            found = self.upgrade.files_that_gained(old.landmarks, old.path)
            if len(found) == 1:
                self.result.notes.append(f"{old.path} is now {found[0]}")
                return found[0]
        return old.path

    def _destinations(self, code: Code, path: str) -> list[str]:
        """The files to make the change in. Only a move to one sure place is no conflict."""
        text = self.upgrade.new.text(path) or ""
        likely, possible = self.upgrade.places_of(code)
        stayed = code.is_in(text) or (code.is_defined_in(text) and not likely)
        if stayed and path == code.file.path:
            if likely:
                note = f"{code}: a copy of this code is now in {listed(likely)}, and is not patched"
                self.result.notes.append(note)
            return [path]
        found = [each for each in likely if code.locate(self._lines(each))]
        places = {*likely, *possible, *([path] if stayed else [])}
        if len(places) > 1 or (places and not found and not stayed):
            done = f"; the change is made in {listed(found)}" if found else ""
            self.result.conflicts.append(f"{code}: this code may now be in {listed(places)}{done}")
        return list(dict.fromkeys([*found, path])) if stayed or not found else found

    def _merge_in_place(self, old: OldFile, edits: Sequence[Code], path: str) -> None:
        lines = self._lines(path)
        conflicting = [
            code for code in edits if not self._merge(old.lines, [code.change], lines).is_clean
        ]
        moved = [code for code in conflicting if self._fits_elsewhere(code, lines)]
        # git would mark all that upstream removed around these, which can be most of the file.
        gone = [code for code in conflicting if code not in moved and code.is_gone("".join(lines))]
        kept = [code.change for code in edits if code not in moved + gone]
        self._store(path, self._merge_noting(old.lines, kept, lines, path))
        for code in moved:
            self._follow(code, path)
        for code in gone:
            what = (
                "the file" if self.upgrade.new.read(path) is None else code.function or "the code"
            )
            self.result.conflicts.append(f"{code}: {what} is gone")
            self._append_conflict(code, path)

    def _follow(self, code: Code, path: str) -> None:
        lines = self._lines(path)
        if (place := code.locate(lines)) is None:
            self.result.conflicts.append(f"{code}: this code has no single place in {path}")
            self._append_conflict(code, path)
            return
        here, there = place
        lines[there] = self._merge_noting(*code.excerpt(here), lines[there], path)
        self._store(path, lines)
        self.result.notes.append(f"followed the code at {code} to {path}:{there.start + 1}")

    def _fits_elsewhere(self, code: Code, lines: Sequence[str]) -> bool:
        if (place := code.locate(lines)) is None:
            return False
        here, there = place
        is_surrounded = here.start < code.change.start and code.change.end < here.stop
        return is_surrounded and self._merge(*code.excerpt(here), lines[there]).is_clean

    def _append_conflict(self, code: Code, path: str) -> None:
        """A change that has no place goes at the file's end, with a few lines around it."""
        window = slice(max(code.change.start - _LINES_AROUND, 0), code.change.end + _LINES_AROUND)
        ended = [line.removesuffix("\n") + "\n" for line in self._lines(path)]
        self._store(path, ended + self._merge(*code.excerpt(window), []).lines)

    def _merge_noting(
        self, base: Sequence[str], changes: Sequence[Region], upstream: Sequence[str], path: str
    ) -> list[str]:
        merged = self._merge(base, changes, upstream)
        if not merged.is_clean:
            self.result.conflicts.append(f"{path}: both sides change the same lines")
        return merged.lines

    def _merge(
        self, base: Sequence[str], changes: Sequence[Region], upstream: Sequence[str]
    ) -> Merged:
        labels = self.name, self.upgrade.old.label, self.upgrade.new.label
        return merge(base, changes, upstream, labels)

    def _lines(self, path: str) -> list[str]:
        content = self.result.files.get(path) or self.upgrade.new.read(path)
        return split_lines(as_text(content) or "")

    def _store(self, path: str, lines: Sequence[str]) -> None:
        self.result.files[path] = "".join(lines).encode()
