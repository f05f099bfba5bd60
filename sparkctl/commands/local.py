"""The agent's own transaction on a folder of this machine, with no server: as in a Dockerfile."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from sparkctl.agent.errors import AgentError
from sparkctl.agent.host import Host
from sparkctl.agent.serve import describe
from sparkctl.agent.settings import Launch
from sparkctl.agent.sites.base import WORK_FOLDER
from sparkctl.agent.sites.directory import DirectorySite
from sparkctl.agent.state import STOCK, Change
from sparkctl.agent.store import LOCK_PATIENCE, Store, locked
from sparkctl.agent.transaction import Transaction
from sparkctl.errors import Refused
from sparkctl.patching import Composition, DirectoryTree, PatchSet, Tree
from sparkctl.release.drift import Drift
from sparkctl.release.transition import (
    Transition,
    refuse_hand_edits,
    stored_patches,
    to_composed,
    to_stored,
)
from sparkctl.release.tree import PristineTree
from sparkctl.transport.client import P, R, Verb

_STATE = Path(WORK_FOLDER, "applied")


@dataclass(frozen=True)
class Changed:
    files: list[str] = field(default_factory=list)
    copies: str | None = None
    """The folder with the files that had been changed by hand."""


@dataclass(frozen=True)
class Applied:
    """What `apply` has put in a folder."""

    pristine: Tree
    patchsets: Sequence[PatchSet] = ()
    drifted: Sequence[str] = ()
    """The patched files that someone has changed since."""


def applied_to(root: Path) -> Applied:
    current = DirectoryTree(root)
    if not os.access(current.root / _STATE / "state.json", os.R_OK):
        return Applied(current)
    with _as_refusals():
        install = _Install(current)
        if install.survey.state.pending:
            raise Refused(
                f"a change to {root} is under way, or was cut short",
                "`sparkctl patchset apply` or `revert` settles it.",
            )
        return Applied(
            PristineTree(install, current),
            stored_patches(install, install.survey.state.release).patchsets,
            Drift.of(install.survey).paths("drifted"),
        )


def apply(
    root: Path, patchsets: Sequence[PatchSet], *, overwrite: bool = False
) -> tuple[Composition, Changed]:
    """Add to what is applied. A composition that is refused changes nothing."""
    with _settled(root) as install:
        patches = stored_patches(install, install.survey.state.release).plus(*patchsets)
        composition = patches.compose(PristineTree(install, install.current))
        if composition.refused:
            return composition, Changed()
        way = to_composed(install, Drift.of(install.survey), Launch(), patches, composition)
        return composition, install.take(way, "apply", overwrite)


def revert(root: Path, *, overwrite: bool = False) -> Changed:
    with _settled(root) as install:
        return install.take(
            to_stored(install, Drift.of(install.survey), STOCK, None), "revert", overwrite
        )


class _Install:
    def __init__(self, current: DirectoryTree) -> None:
        self.current = current
        located = {"root": str(current.root), "python_version": current.python_version}
        self._site = DirectorySite(sys.executable, located)
        self._store = Store(current.root / _STATE)
        self._store.found = lambda: (Launch(), self._site.key)
        self._transaction = Transaction(self._store, sites=lambda launch, folder: self._site)
        self._host = Host()
        self._host.attach(self._transaction)
        self.survey = self._host.survey()

    def call(self, verb: Verb[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        with _as_refusals():
            return verb(self._host, *args, **kwargs)

    def take(self, way: Transition, action: str, overwrite: bool) -> Changed:
        if not overwrite:
            refuse_hand_edits(self, way)
        if not way.moves and way.release.id == self.survey.state.release.id:
            return Changed()
        change = Change(
            id=secrets.token_hex(6),
            action=action,
            by="patchset",
            site=self._site.key,
            identity=self.survey.install.identity,
            release=way.release,
            moves=way.moves,
            previous=None,
        )
        transaction = self._transaction
        self._store.create()
        transaction.stage(change, self.survey.state.sequence, change.id, [*way.contents.values()])
        copies = transaction.keep_copies(change, way.kept)
        transaction.switch(change.id)
        transaction.commit(change.id, None)
        return Changed([move.path for move in way.moves], copies if way.kept else None)

    def settle(self) -> None:
        """Undo a change that was cut short. A pristine tree keeps nothing but rescued copies."""
        self._transaction.undo()
        self._transaction.resume(start=False)
        if not self._store.load().release.files and self._store.folder.exists():
            self._forget()
        self.survey = self._host.survey()

    def _forget(self) -> None:
        folder = self._store.folder
        (folder / "state.json").unlink(missing_ok=True)
        for name in ("blobs", "launches"):
            shutil.rmtree(folder / name, ignore_errors=True)
        for leftover in filter(Path.is_file, folder.iterdir()):
            leftover.unlink()
        with suppress(OSError):
            folder.rmdir()
        self._site.discard()


@contextmanager
def _settled(root: Path) -> Iterator[_Install]:
    current = DirectoryTree(root)
    # The folder itself is the lock, so that a refusal leaves no trace in it.
    with _as_refusals(), locked(current.root, LOCK_PATIENCE):
        install = _Install(current)
        install.settle()
        try:
            yield install
        finally:
            install.settle()


@contextmanager
def _as_refusals() -> Iterator[None]:
    try:
        yield
    except AgentError as error:
        raise Refused(str(error)) from error
    except OSError as error:
        raise Refused(describe(error)) from error
