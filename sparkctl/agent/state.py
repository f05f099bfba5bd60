"""What a host remembers: `state.json`. docs/state.md describes the format."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from . import wire
from .errors import AgentError
from .messages import FileChange

FORMAT = 1
KEPT_RECORDS = 20


@dataclass(frozen=True)
class Release:
    id: str
    files: tuple[FileChange, ...] = ()
    """From pristine."""
    patchsets: tuple[str, ...] = ()
    recipe: str | None = None
    """The blob from which a controller can compose it again."""


STOCK = Release("stock")


@dataclass(frozen=True, kw_only=True)
class Change:
    id: str
    """The same on every rank of a unit."""
    action: str
    by: str
    identity: str
    """Of the install that it was planned against."""
    release: Release
    moves: tuple[FileChange, ...]
    """From the files that were there."""
    previous: str | None
    """Where a rollback leads from here: a change's id, "stock", or nowhere."""
    was_running: bool = False
    cluster: str | None = None
    selection: str = ""
    """A hash of the names of all the hosts that its run had selected."""
    folders: tuple[str, ...] = ()
    """Those that this change or an earlier one made, and that go again once they are empty."""

    def blobs(self) -> Iterator[str]:
        for move in (*self.release.files, *self.moves):
            yield from filter(None, (move.old, move.new))
        if self.release.recipe:
            yield self.release.recipe


@dataclass(frozen=True)
class Record:
    change: Change
    committed_at: float
    start_id: str | None = None
    """The start of the service that was checked."""
    evidence: str | None = None
    """The blob that holds the checks' measurements."""


@dataclass(frozen=True)
class Pending:
    change: Change
    attempt: str
    boot_id: str
    since: float
    evidence: str | None = None


@dataclass(frozen=True)
class State:
    format: int = FORMAT
    sequence: int = 0
    history: tuple[Record, ...] = ()
    """Oldest first. The last is the committed release."""
    pending: Pending | None = None

    @property
    def committed(self) -> Record | None:
        return self.history[-1] if self.history else None

    @property
    def release(self) -> Release:
        return self.history[-1].change.release if self.history else STOCK

    def find(self, change: str | None) -> Record | None:
        return next((record for record in self.history if record.change.id == change), None)

    def with_commit(self, record: Record) -> "State":
        recent = (*self.history, record)[-KEPT_RECORDS:]
        # However often one release is restarted, the way back from it stays open.
        way_back = self.find(record.change.previous)
        history = (way_back, *recent) if way_back and way_back not in recent else recent
        return replace(self, sequence=self.sequence + 1, history=history, pending=None)

    def entries(self) -> list[Record | Pending]:
        return [*self.history, *filter(None, [self.pending])]

    def blobs(self) -> set[str]:
        entries = self.entries()
        evidence = {entry.evidence for entry in entries if entry.evidence}
        return evidence.union(*(entry.change.blobs() for entry in entries))


@lru_cache(maxsize=2)  # every step reads the file anew, and it seldom changes
def parse(data: bytes, where: str) -> State:
    try:
        document = json.loads(data)
        if document["format"] > FORMAT:
            raise AgentError(
                f"{where} has format {document['format']}, and this sparkctl knows {FORMAT}; "
                "nothing was touched. Upgrade sparkctl"
            )
        state: State = wire.decode(State, document)
    except (ValueError, LookupError, TypeError) as error:
        raise AgentError(
            f"{where} is unreadable ({error}); nothing was touched. "
            "Put back a copy of it, or reinstall vLLM and remove its folder"
        ) from error
    return state
