"""Carries changes from the files of one version to those of another."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sparkctl.importer.capture import FileChange, as_text, listed, split_lines
from sparkctl.importer.hunks import Region, regions
from sparkctl.importer.porting.merge import Clash, marked, merge
from sparkctl.importer.porting.moved import OldFile, Upgrade, holds_most, locate, stripped


@dataclass
class Carried:
    files: dict[str, bytes | None] = field(default_factory=dict)
    """The new version's files with the changes, and with markers where they clash."""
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
                lines = split_lines(old)
                self._carry_edits(OldFile(change.path, lines), regions(lines, split_lines(new)))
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
                split_lines(as_text(content) or ("(binary)" if content else ""))
                for content in (change.old, change.new, upstream)
            )
            clash = Clash(0, len(old), (Region(0, len(old), tuple(new)),), tuple(theirs))
            self._store(change.path, marked(old, clash, self._labels))
            self.result.conflicts.append(f"{change.path}: both sides change the whole file")

    def _carry_edits(self, old: OldFile, changes: Sequence[Region]) -> None:
        path = self._successor(old)
        remaining = stripped("".join(self._lines(path)))
        staying, leaving = [], []
        for change in changes:
            near = old.around(change)
            homes = [] if holds_most(near, remaining) else self.upgrade.homes(near, old.path)
            if len(homes) == 1 and homes != [path] and locate(near, change, self._lines(homes[0])):
                leaving.append((change, homes[0]))
                continue
            staying.append(change)
            if homes and homes != [path]:
                self.result.conflicts.append(
                    f"{old.path}:{change.start + 1}: this code may now be in {listed(homes)}"
                )
        if staying:
            leaving += [(change, path) for change in self._merge_in_place(old, staying, path)]
        for change, home in leaving:
            self._follow(old, change, home)

    def _successor(self, old: OldFile) -> str:
        if self.upgrade.new.read(old.path) is None:
            homes = self.upgrade.homes(old.landmarks, old.path)
            if len(homes) == 1:
                self.result.notes.append(f"{old.path} is now {homes[0]}")
                return homes[0]
        return old.path

    def _merge_in_place(self, old: OldFile, changes: list[Region], path: str) -> list[Region]:
        """Returns the changes whose code is now in another part of the file."""
        lines = self._lines(path)
        if self.upgrade.new.read(path) is None:
            for change in changes:
                start, end = max(0, change.start - 3), change.end + 3
                lines += marked(old.lines, Clash(start, end, (change,), ()), self._labels)
            self._store(path, lines)
            self.result.conflicts.append(f"{path}: the file is gone")
            return []
        clashes = [part for part in merge(old.lines, changes, lines) if isinstance(part, Clash)]
        clashing = [change for clash in clashes for change in clash.changes]
        displaced = [change for change in clashing if _fits_elsewhere(old, change, lines)]
        kept = [change for change in changes if change not in displaced]
        self._store(path, self._merged(old.lines, kept, lines, path))
        return displaced

    def _follow(self, old: OldFile, change: Region, home: str) -> None:
        lines = self._lines(home)
        origin = f"{old.path}:{change.start + 1}"
        if (place := locate(old.around(change), change, lines)) is None:
            self.result.conflicts.append(f"{origin}: this code has no single place in {home}")
            self._store(home, lines + marked(old.lines, _alone(change), self._labels))
            return
        here, there = place
        lines[there] = self._merged(old.lines[here], [_shifted(change, here)], lines[there], home)
        self._store(home, lines)
        self.result.notes.append(f"followed the code at {origin} to {home}:{there.start + 1}")

    def _merged(
        self, base: Sequence[str], changes: Sequence[Region], upstream: Sequence[str], path: str
    ) -> list[str]:
        lines: list[str] = []
        for part in merge(base, changes, upstream):
            if isinstance(part, Clash):
                self.result.conflicts.append(f"{path}: both sides change the same lines")
                lines += marked(base, part, self._labels)
            else:
                lines.append(part)
        return lines

    def _lines(self, path: str) -> list[str]:
        content = self.result.files.get(path) or self.upgrade.new.read(path)
        return split_lines(as_text(content) or "")

    def _store(self, path: str, lines: Sequence[str]) -> None:
        self.result.files[path] = "".join(lines).encode()

    @property
    def _labels(self) -> tuple[str, str, str]:
        return self.name, self.upgrade.old.label, self.upgrade.new.label


def _fits_elsewhere(old: OldFile, change: Region, lines: Sequence[str]) -> bool:
    place = locate(old.around(change), change, lines)
    if place is None:
        return False
    here, there = place
    merged = merge(old.lines[here], [_shifted(change, here)], lines[there])
    is_surrounded = here.start < change.start and change.end < here.stop
    return is_surrounded and not any(isinstance(part, Clash) for part in merged)


def _shifted(change: Region, window: slice) -> Region:
    return Region(change.start - window.start, change.end - window.start, change.lines)


def _alone(change: Region) -> Clash:
    return Clash(change.start, change.end, (change,), ())
