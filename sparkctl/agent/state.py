"""What a host remembers: `state.json`. docs/state.md describes the format."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from .messages import FileChange
from .settings import Launch

FORMAT = 2
KEPT_RECORDS = 20
FOUND = "found"
"""As `previous`: the server that ran before the first release, by `State.launch`."""


@dataclass(frozen=True)
class Release:
    """A whole server: the files that are patched, and how it is started."""

    id: str
    files: tuple[FileChange, ...] = ()
    """From pristine."""
    patchsets: tuple[str, ...] = ()
    patches: str | None = None
    """The blob from which a controller can compose its files again."""
    launch: Launch = Launch()  # noqa: RUF009 - frozen


STOCK = Release("stock")


@dataclass(frozen=True, kw_only=True)
class Change:
    id: str
    """The same on every rank of a unit."""
    action: str
    by: str
    host: str = ""
    """What the inventory called this server."""
    site: str = ""
    """The key of the install that the release goes into."""
    identity: str
    """Of the build that was in that install."""
    release: Release
    moves: tuple[FileChange, ...]
    """From the files that were there."""
    vacated: tuple[FileChange, ...] = ()
    """Takes the former release out of its install, if this one goes into another."""
    previous: str | None
    """Where a rollback leads from here: a change's id, "stock", FOUND, or nowhere."""
    was_running: bool = False
    cluster: str | None = None
    folders: tuple[str, ...] = ()
    """Those that this change or an earlier one made, and that go again once they are empty."""

    def blobs(self) -> Iterator[str]:
        for move in (*self.release.files, *self.moves, *self.vacated):
            yield from filter(None, (move.old, move.new))
        yield from self.release.launch.files.values()
        if self.release.patches:
            yield self.release.patches


@dataclass(frozen=True)
class Record:
    change: Change
    committed_at: float
    start_id: str | None = None
    """The start of the service that was checked."""
    evidence: str | None = None
    """The blob that holds the checks' measurements."""
    inputs: tuple[tuple[str, str], ...] = ()
    """The hash of each file outside the release that this start depended on, such as its unit."""


@dataclass(frozen=True)
class Pending:
    change: Change
    attempt: str
    boot_id: str
    since: float
    evidence: str | None = None
    replaced: tuple[tuple[str, str], ...] = ()
    """The id and the compile cache of each change that was pending before it, without a break."""


@dataclass(frozen=True)
class State:
    format: int = FORMAT
    sequence: int = 0
    launch: Launch = Launch()  # noqa: RUF009 - frozen
    """Of what served before the first release."""
    history: tuple[Record, ...] = ()
    """Oldest first. The last is the committed release."""
    pending: Pending | None = None
    stopped: bool = False
    """By `sparkctl stop`, so nothing may start the server by itself."""

    @property
    def committed(self) -> Record | None:
        return self.history[-1] if self.history else None

    @property
    def release(self) -> Release:
        if self.history:
            return self.history[-1].change.release
        return replace(STOCK, launch=self.launch)

    def find(self, change: str | None) -> Record | None:
        return next((record for record in self.history if record.change.id == change), None)

    def with_commit(self, record: Record) -> "State":
        recent = (*self.history, record)[-KEPT_RECORDS:]
        # However often one release is restarted, the way back from it stays open.
        way_back = self.find(record.change.previous)
        history = (way_back, *recent) if way_back and way_back not in recent else recent
        sequence = self.sequence + 1
        return replace(self, sequence=sequence, history=history, pending=None, stopped=False)

    def with_launch(self, launch: Launch, host: str = "") -> "State":
        """The committed release with other settings, of the kind that need no restart."""
        if not (record := self.committed):
            return replace(self, launch=launch)
        release = replace(self.release, launch=launch)
        change = replace(record.change, release=release, host=host or record.change.host)
        return replace(self, history=(*self.history[:-1], replace(record, change=change)))

    def changes(self) -> list[Change]:
        return [entry.change for entry in (*self.history, self.pending) if entry]

    def blobs(self) -> set[str]:
        entries = filter(None, (*self.history, self.pending))
        evidence = {entry.evidence for entry in entries if entry.evidence}
        return evidence.union(*(change.blobs() for change in self.changes()))


def launch_owners(document: dict[str, Any]) -> list[dict[str, Any]]:
    """The parts of a state's JSON that have a launch."""
    entries = filter(None, [*document["history"], document["pending"]])
    return [document, *(entry["change"]["release"] for entry in entries)]


def from_format_1(document: dict[str, Any], launch: object, site: str) -> None:
    """Format 1 had one install and no launch, so all its releases get those that are there now."""
    document.update(format=FORMAT, launch=launch)
    for entry in filter(None, [*document["history"], document["pending"]]):
        change, release = entry["change"], entry["change"]["release"]
        change.pop("selection", None)
        change["site"] = site
        release.update(patches=release.pop("recipe"), launch=launch)
