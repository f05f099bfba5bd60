"""The steps of one change on one host. The caller holds the store's lock.

Any step can be repeated, and an undo can begin after any of them, or in the middle of one.
"""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from . import caches, durable
from .errors import AgentError, Superseded
from .messages import FileChange
from .services.base import Service
from .services.procfs import boot_id
from .sites.base import Site, Swap
from .state import Change, Pending, Record, State
from .store import Phase, Store


@dataclass(frozen=True)
class Transaction:
    store: Store
    site: Site
    service: Service | None
    cache_root: str | None = None

    def stage(self, change: Change, sequence: int, attempt: str, contents: Sequence[bytes]) -> None:
        state = self.store.load()
        if state.pending and state.pending.change.id == change.id:
            return
        if state.pending or state.sequence != sequence:
            raise AgentError("another change reached the host after the plan was made; run again")
        if self.site.install().identity != change.identity:
            raise AgentError("vLLM was upgraded after the plan was made; run again")
        change = self._with_folders(self._with_traits(change, state), state)
        try:
            self._store_blobs(change, contents)
            self.site.stage(_swap(change, state), self.store.blob)
            self.store.begin(state, Pending(change, attempt, boot_id(), time.time()))
        except (AgentError, OSError):
            self._tidy(state)
            raise

    def keep_copies(self, change: Change, paths: Sequence[str]) -> str:
        """Save those files, as they were before the change, where no pruning reaches them."""
        kept = self.store.folder / "kept" / change.id
        for move in change.moves:
            if move.old and move.path in paths:
                durable.make_folder((kept / move.path).parent)
                durable.write(kept / move.path, self.store.blob(move.old))
        return str(kept)

    def stop(self) -> None:
        if self.store.load().pending and self.store.phase() == "staged":
            self.store.enter("stopping")
        if self.service:
            self.service.stop()

    def swap(self, change: str) -> None:
        state, pending = self._expect(change, "stopping", "swapped")
        self.site.apply(_swap(pending.change, state))
        self.store.enter("swapped")

    def start(self) -> None:
        if self.service:
            self.service.start()

    def prepare(self, change: str, evidence: bytes | None) -> None:
        """Promise to commit if rank 0 does. From here on the guard holds still."""
        state, pending = self._expect(change, "swapped", "prepared")
        self._require_new_files(pending.change)
        self.store.save(replace(state, pending=replace(pending, evidence=self._put(evidence))))
        self.store.enter("prepared")

    def commit(self, change: str, evidence: bytes | None) -> None:
        if self.store.load().find(change):
            return
        state, pending = self._expect(change, "swapped", "prepared")
        if self.store.phase() != "prepared":
            self._require_new_files(pending.change)
        start_id = self.service.status().start_id if self.service else None
        record = Record(
            pending.change, time.time(), start_id, self._put(evidence) or pending.evidence
        )
        self.site.commit(_swap(pending.change, state))
        self.store.save(state.with_commit(record))
        self._tidy(state)

    def abort(self) -> bool:
        """Rule out a commit. Returns whether the service or the files may have been touched."""
        if not self.store.load().pending or self.store.phase() == "staged":
            return False
        self.store.enter("undoing")
        return True

    def restore(self) -> list[str]:
        """Put the old files back. Returns a sentence for each that had to be left."""
        state = self.store.load()
        if not state.pending:
            return []
        if self._upgraded(state.pending.change):
            self.site.discard()
            return ["vLLM was upgraded during the change, so no file was restored"]
        change = state.pending.change
        left = self.site.restore(_swap(change, state), self.store.blob)
        copy = ""
        with suppress(AgentError, OSError):  # a full disk must not stop the undo
            copy = f"; what was there before is kept in {self.keep_copies(change, left)}"
        return [f"{path} was changed by someone else, and was left as it is{copy}" for path in left]

    def close(self) -> None:
        """Leave PENDING, once no file of the change is in place."""
        state = self.store.load()
        if not state.pending:
            return
        change = state.pending.change
        if self.store.phase() != "staged" and not self._upgraded(change):
            now = self.site.hashes([move.path for move in change.moves])
            if left := [move.path for move in change.moves if now[move.path] == move.new]:
                raise AgentError(f"{left[0]} is still the pending release's")
        self.store.abandon(state)
        self._tidy(state)

    def _expect(self, change: str, *phases: Phase) -> tuple[State, Pending]:
        state = self.store.load()
        if not state.pending or state.pending.change.id != change:
            raise Superseded("the change is no longer pending: the host has undone it")
        if (phase := self.store.phase()) not in phases:
            raise Superseded(f"the change is {phase}, and can't go on")
        return state, state.pending

    def _store_blobs(self, change: Change, contents: Sequence[bytes]) -> None:
        replaced = self.site.read([move.path for move in change.moves])
        self.store.put_all(data for data in (*contents, *replaced.values()) if data is not None)
        self._require(_final_hashes(change) | {move.path: move.old for move in change.moves})
        for name in set(change.blobs()):
            self.store.blob(name)

    def _with_traits(self, change: Change, state: State) -> Change:
        """Note what a file's hash does not tell, so that it comes back as it was."""
        modes = {move.path: move.mode for move in state.release.files}
        modes.update(self.site.modes([move.path for move in change.moves if not move.new]))
        links = self._pristine_links(change, state)

        def annotate(moves: Sequence[FileChange]) -> tuple[FileChange, ...]:
            return tuple(
                replace(move, mode=modes.get(move.path, move.mode), link=links.get(move.path))
                for move in moves
            )

        release = replace(change.release, files=annotate(change.release.files))
        return replace(change, release=release, moves=annotate(change.moves))

    def _pristine_links(self, change: Change, state: State) -> dict[str, str]:
        pristine = {(move.path, move.old) for move in change.release.files}
        bare = [move.path for move in change.moves if (move.path, move.old) in pristine]
        covered = {m.path: m.link for m in state.release.files if m.link and m.path not in bare}
        return covered | self.site.links(bare)

    def _with_folders(self, change: Change, state: State) -> Change:
        new = self.site.missing_folders([move.path for move in change.moves if move.new])
        earlier = state.committed.change.folders if state.committed else ()
        return replace(change, folders=tuple(sorted(new.union(earlier))))

    def _require_new_files(self, change: Change) -> None:
        if self._upgraded(change):
            raise AgentError("vLLM was upgraded during the change")
        self._require(_final_hashes(change))

    def _require(self, expected: Mapping[str, str | None]) -> None:
        for path, found in self.site.hashes(list(expected)).items():
            if found != expected[path]:
                raise AgentError(f"{path} was changed by someone else after the plan was made")

    def _upgraded(self, change: Change) -> bool:
        return self.site.install().identity != change.identity

    def _put(self, data: bytes | None) -> str | None:
        return None if data is None else self.store.put(data)

    def _tidy(self, before: State) -> None:
        # Leftovers are harmless, and the next change removes them.
        with suppress(AgentError, OSError):
            state = self.store.load()
            if not state.pending:
                self.site.discard()
                self.store.prune(state)
                if self.cache_root:
                    caches.prune(self.cache_root, before, state, self.site)


def _final_hashes(change: Change) -> dict[str, str | None]:
    return {move.path: move.new for move in (*change.release.files, *change.moves)}


def _swap(change: Change, state: State) -> Swap:
    old, new = state.release, change.release
    return Swap(change.id, old.id, new.id, change.moves, old.files, new.files, change.folders)
