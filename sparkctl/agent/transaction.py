"""The steps of one change on one host. The caller holds the store's lock.

    stage -> switch -> start -> (prepare) -> commit
    from anywhere before the commit: undo -> resume

Any step can be repeated, and an undo can begin after any of them, or in the middle of one. The
controller, the guard and the boot gate all undo a change by these same methods.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from . import caches, durable, runtimes, way_back
from .errors import AgentError, Superseded
from .messages import FileChange, ServiceStatus
from .procfs import boot_id
from .services import make_service
from .services.base import Service
from .settings import Launch
from .sites import make_site
from .sites.base import NoSite, Site, Swap
from .sites.directory import DirectorySite
from .state import STOCK, Change, Pending, Record, Release, State
from .store import Phase, Store, same_port

SiteMaker = Callable[[Launch, Path], Site]
ServiceMaker = Callable[[Launch, Path], Service | None]


class Transaction:
    def __init__(
        self, store: Store, sites: SiteMaker | None = None, services: ServiceMaker | None = None
    ) -> None:
        self.store = store
        self._make_site, self._make_service = sites or make_site, services or make_service
        self._sites: dict[str, Site] = {}

    def site(self, launch: Launch) -> Site:
        if not launch.vllm_python:
            return NoSite("it has no release yet")
        if launch.install not in self._sites:
            try:
                self._sites[launch.install] = self._make_site(launch, self.store.folder)
            except AgentError as error:
                if launch.service:
                    raise
                return NoSite(str(error))  # nothing serves yet, so no vLLM need be there
        return self._sites[launch.install]

    def share_sites(self, other: "Transaction") -> None:
        """Finding a folder's site starts an interpreter, and needs no state folder."""
        self._sites |= {
            key: it for key, it in other._sites.items() if isinstance(it, DirectorySite)
        }

    def service(self, launch: Launch) -> Service | None:
        return self._make_service(launch, self.store.folder)

    def current(self) -> Release:
        """The release that may be running, and that a start would start."""
        state = self.store.load()
        if state.pending and self.store.phase() in ("swapped", "prepared", "undoing"):
            return state.pending.change.release
        return state.release

    def status(self) -> ServiceStatus:
        service = self.service(self.current().launch)
        return service.status() if service else ServiceStatus(running=False)

    def refuse_other_server(self, launch: Launch) -> None:
        """The port that the launch needs must be free, or be held by the server that leaves."""
        now, service = self.status(), self.service(launch)
        if now.running and not now.foreign and same_port(launch, self.current().launch):
            return
        if service and (foreign := service.status().foreign):
            raise AgentError(
                f"a server that sparkctl did not start holds the port: {foreign}\n"
                "`sparkctl adopt` takes it over as it runs. Or stop it yourself, and run again."
            )

    # Forward

    def stage(
        self,
        change: Change,
        sequence: int,
        attempt: str,
        contents: Sequence[bytes],
        repairs: Sequence[FileChange] = (),
    ) -> None:
        """Make ready all that the switch and its undo need, while the old server serves."""
        state = self.store.load()
        if state.pending and state.pending.change.id == change.id:
            return
        follows_own = state.pending and state.pending.attempt == attempt
        is_free = not state.pending or (follows_own and self.store.phase() == "restored")
        if not is_free or state.sequence != sequence:
            raise AgentError("another change reached the host after the plan was made; run again")
        if self._is_upgraded(change):
            raise AgentError("vLLM was upgraded after the plan was made; run again")
        try:
            self._repair(state, repairs)
            change = self._with_traits(change, state, [move.path for move in repairs])
            self._store_contents(change, contents)
            for site, swap in self._swaps(change, state):
                site.stage(swap, self.store.blob)
                if change.release.launch.service:
                    site.mark(self.store.folder, (*swap.old_files, *swap.new_files))
            pending = Pending(change, attempt, boot_id(), time.time())
            if last := state.pending:
                entry = last.change.id, caches.name_of(last.change.release)
                pending = replace(pending, replaced=(*last.replaced, entry))
            self.store.begin(state, pending)
        except (AgentError, OSError):
            self._tidy(state, change)
            raise

    def keep_copies(self, change: Change, paths: Sequence[str]) -> str:
        """Save those files, as they were before the change, where no pruning reaches them."""
        kept = self.store.folder / "kept" / change.id
        for move in (*change.vacated, *change.moves):
            if move.old and move.path in paths:
                durable.make_folder((kept / move.path).parent)
                durable.write(kept / move.path, self.store.blob(move.old))
        return str(kept)

    def switch(self, change: str) -> None:
        """Stop the old server, and put the new files in place."""
        state, pending = self._expect(change, "staged", "restored", "stopping", "swapped")
        if self.store.phase() == "swapped":
            return
        self.store.enter("stopping")
        self.stop()
        if (launch := pending.change.release.launch).service != state.release.launch.service:
            self._stop(launch, only_if_running=True)  # somebody may have started it already
        for site, swap in self._swaps(pending.change, state):
            site.apply(swap)
        self.store.enter("swapped")

    def stop(self) -> None:
        self._stop(self.current().launch)

    def start(self) -> None:
        if service := self.service(self.current().launch):
            service.start()

    def prepare(self, change: str, evidence: bytes | None) -> None:
        """Promise to commit if rank 0 does. From here on the guard holds still."""
        state, pending = self._expect(change, "swapped", "prepared")
        self._require_new_files(pending.change)
        self.store.save(replace(state, pending=replace(pending, evidence=self._keep(evidence))))
        self.store.enter("prepared")

    def commit(self, change: str, evidence: bytes | None) -> None:
        if self.store.load().find(change):
            return
        state, pending = self._expect(change, "swapped", "prepared")
        if self.store.phase() != "prepared":
            self._require_new_files(pending.change)
        for site, swap in self._swaps(pending.change, state):
            site.commit(swap)
        self._record(state, pending.change, self._keep(evidence) or pending.evidence)

    def adopt(self, change: Change, contents: Sequence[bytes], pid: int) -> None:
        """Record a release that runs already, as that process. Nothing stops."""
        state = self.store.load()
        if state.pending:
            raise AgentError("a change is pending on this host")
        if state.find(change.id):
            return
        site, service = self.site(change.release.launch), self.service(change.release.launch)
        assert service
        self._store_contents(change, contents)
        service.check()
        if change.moves:  # of an image's next layer, never of files that the server has open
            swap = _swap(STOCK, change)
            site.stage(swap, self.store.blob)
            site.apply(swap)
        service.take_over(pid)
        self._record(state, change, None)

    # Back

    def undo(self, *, stop: bool = False) -> list[str]:
        """Stop what the change started, and put the old files back. `resume` ends the undo.

        With `stop`, a server that the change has not touched is stopped too, as a rank must be
        if the others were. Returns a sentence for each file that had to be left.
        """
        phase = self.store.phase() if self.store.load().pending else None
        if phase in (None, "staged", "restored"):
            if stop:
                self.stop()
            return []
        self.rule_out_commit()
        try:
            self.stop()
        except AgentError:
            if phase != "stopping" or not self.has_old_files():
                raise  # otherwise the old server never went, and all is as it was
        left = self.restore_files()
        self.store.enter("restored")
        return left

    def resume(self, *, start: bool) -> None:
        """Start the committed release again, and only then leave PENDING."""
        if start:
            self.start()
        state = self.store.load()
        if not state.pending:
            return
        if self.store.phase() not in ("staged", "restored"):
            raise AgentError("the pending release has not been taken out yet")
        self.store.abandon(state)
        self._tidy(state, state.pending.change)

    def rule_out_commit(self) -> None:
        if self.store.load().pending and self.store.phase() in ("swapped", "prepared"):
            self.store.enter("undoing")

    def restore_files(self) -> list[str]:
        state = self.store.load()
        assert state.pending
        change, problems = state.pending.change, []
        for site, swap in self._swaps(change, state):
            if site.install().identity != swap.identity:
                site.discard()  # old files would corrupt another build
                problems.append("vLLM was upgraded during the change, so no file was restored")
                continue
            left, copy = site.restore(swap, self.store.blob), ""
            with suppress(AgentError, OSError):  # a full disk must not stop the undo
                copy = f"; what was there before is kept in {self.keep_copies(change, left)}"
            for path in left:
                problems.append(f"{path} was changed by someone else, and was left as it is{copy}")
        return problems

    def has_old_files(self) -> bool:
        """Whether no file of the pending change is in place."""
        state = self.store.load()
        for site, swap in self._swaps(state.pending.change, state) if state.pending else ():
            now = site.hashes([move.path for move in swap.moves])
            is_same_build = site.install().identity == swap.identity
            if is_same_build and any(now[move.path] == move.new for move in swap.moves):
                return False
        return True

    def tidy(self) -> None:
        self._tidy(self.store.load())

    def _stop(self, launch: Launch, *, only_if_running: bool = False) -> None:
        service = self.service(launch)
        if service and (not only_if_running or service.status().running):
            service.stop()

    def _swaps(self, change: Change, state: State) -> Iterator[tuple[Site, Swap]]:
        """Only the committed release's install is ever left patched."""
        old, before = state.release, state.committed
        if before and before.change.site != change.site:
            if change.vacated:
                stock = replace(before.change, id=change.id, release=STOCK, moves=change.vacated)
                yield self.site(old.launch), _swap(old, stock)
            old = STOCK
        yield self.site(change.release.launch), _swap(old, change)

    def _repair(self, state: State, repairs: Sequence[FileChange]) -> None:
        """Put back what a reinstall took from under the running server, so that an undo has it."""
        if repairs and state.committed:
            site = self.site(state.release.launch)
            swap = _swap(STOCK, replace(state.committed.change, moves=tuple(repairs)))
            self.store.put_all(filter(None, site.read([move.path for move in repairs]).values()))
            site.stage(swap, self.store.blob)
            site.apply(swap)
            site.commit(swap)

    def _record(self, state: State, change: Change, evidence: str | None) -> None:
        launch = change.release.launch
        service = self.service(launch)
        status = service.status() if service else ServiceStatus(running=False)
        inputs = way_back.inputs(self.site(launch), service, status, change.release)
        record = Record(change, time.time(), status.start_id, evidence, tuple(inputs.items()))
        self.store.save(state.with_commit(record))
        self._tidy(state, change)

    def _expect(self, change: str, *phases: Phase) -> tuple[State, Pending]:
        state = self.store.load()
        if not state.pending or state.pending.change.id != change:
            raise Superseded("the change is no longer pending: the host has undone it")
        if (phase := self.store.phase()) not in phases:
            raise Superseded(f"the change is {phase}, and can't go on")
        return state, state.pending

    def _store_contents(self, change: Change, contents: Sequence[bytes]) -> None:
        site = self.site(change.release.launch)
        replaced = site.read([move.path for move in change.moves])
        self.store.put_all(data for data in (*contents, *replaced.values()) if data is not None)
        _require(site, _final_hashes(change) | {move.path: move.old for move in change.moves})
        for name in set(change.blobs()):
            self.store.blob(name)
        self.store.lay_out_files(change.release.launch)

    def _with_traits(self, change: Change, state: State, reinstalled: Sequence[str]) -> Change:
        """Note what a file's hash does not tell, so that the install comes back as it was."""
        site, before = self.site(change.release.launch), state.committed
        stays = before is not None and before.change.site == change.site
        old_files = state.release.files if stays else ()
        modes = {move.path: move.mode for move in old_files}
        modes.update(site.modes([move.path for move in change.moves if not move.new]))
        pristine = {(move.path, move.old) for move in change.release.files}
        bare = [move.path for move in change.moves if (move.path, move.old) in pristine]
        links = {
            m.path: m.link for m in old_files if m.link and m.path not in {*bare, *reinstalled}
        }
        links.update(site.links(bare))
        folders = site.missing_folders([move.path for move in change.moves if move.new])
        folders.update(before.change.folders if before and stays else ())

        def annotate(moves: Sequence[FileChange]) -> tuple[FileChange, ...]:
            return tuple(
                replace(move, mode=modes.get(move.path) or move.mode, link=links.get(move.path))
                for move in moves
            )

        release = replace(change.release, files=annotate(change.release.files))
        moves = annotate(change.moves)
        return replace(change, release=release, moves=moves, folders=tuple(sorted(folders)))

    def _require_new_files(self, change: Change) -> None:
        if self._is_upgraded(change):
            raise AgentError("vLLM was upgraded during the change")
        _require(self.site(change.release.launch), _final_hashes(change))

    def _is_upgraded(self, change: Change) -> bool:
        return self.site(change.release.launch).install().identity != change.identity

    def _keep(self, evidence: bytes | None) -> str | None:
        """A release that has been proved is not given up for want of room for the proof."""
        if evidence and not self.store.is_short_of_room():
            return self.store.put(evidence)
        return None

    def _tidy(self, before: State, ended: Change | None = None) -> None:
        """Leftovers are harmless, and the next change removes them."""
        state = self.store.load()
        if state.pending:
            return
        launch = state.release.launch
        for other in (before.release.launch, ended.release.launch if ended else launch):
            with suppress(AgentError, OSError):
                if other.service and (site := self.site(other)).key != self.site(launch).key:
                    site.discard()
                    site.unmark(self.store.folder)
        with suppress(AgentError, OSError):
            site = self.site(launch)
            if launch.service and state.release.files:
                site.mark(self.store.folder, state.release.files)
            else:
                site.unmark(self.store.folder)
            site.discard()
            self.store.prune(state)
            caches.prune(before, state, site)
            if launch.service and state.committed:
                self.store.reserve_room(state)
            if ended:
                runtimes.prune(self.store.folder, before, state, ended.release.launch)


def _swap(old: Release, change: Change) -> Swap:
    new = change.release
    return Swap(
        change.id, new.id, change.moves, old.files, new.files, change.folders, change.identity
    )


def _final_hashes(change: Change) -> dict[str, str | None]:
    return {move.path: move.new for move in (*change.release.files, *change.moves)}


def _require(site: Site, expected: Mapping[str, str | None]) -> None:
    for path, found in site.hashes(list(expected)).items():
        if found != expected[path]:
            raise AgentError(f"{path} was changed by someone else after the plan was made")
