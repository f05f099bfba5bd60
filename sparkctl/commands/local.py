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
from sparkctl.agent.sites.directory import WORK_FOLDER, DirectorySite
from sparkctl.agent.state import STOCK, Change
from sparkctl.agent.store import LOCK_PATIENCE, Store, locked
from sparkctl.agent.transaction import Transaction
from sparkctl.errors import Refused
from sparkctl.patching import Composition, DirectoryTree, PatchSet, Tree
from sparkctl.release.drift import Footprint
from sparkctl.release.route import (
    Route,
    refuse_hand_edits,
    route_to_composed,
    route_to_stored,
    stored_recipe,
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
            stored_recipe(install, install.survey.state.release).patchsets,
            Footprint(install.survey).paths("drifted"),
        )


def apply(
    root: Path, patchsets: Sequence[PatchSet], *, overwrite: bool = False
) -> tuple[Composition, Changed]:
    """Add to what is applied. A composition that is refused changes nothing."""
    with _settled(root) as install:
        recipe = stored_recipe(install, install.survey.state.release).plus(*patchsets)
        composition = recipe.compose(PristineTree(install, install.current))
        if composition.refused:
            return composition, Changed()
        route = route_to_composed(install, recipe, composition)
        return composition, install.take(route, "apply", overwrite)


def revert(root: Path, *, overwrite: bool = False) -> Changed:
    with _settled(root) as install:
        return install.take(route_to_stored(install, STOCK, None), "revert", overwrite)


class _Install:
    def __init__(self, current: DirectoryTree) -> None:
        self.current = current
        located = {"root": str(current.root), "python_version": current.python_version}
        self._store = Store(current.root / _STATE)
        self._transaction = Transaction(self._store, DirectorySite(sys.executable, located), None)
        self._host = Host()
        self._host.attach(Launch(), self._transaction)
        self.survey = self._host.survey()

    def call(self, verb: Verb[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        with _as_refusals():
            return verb(self._host, *args, **kwargs)

    def take(self, route: Route, action: str, overwrite: bool) -> Changed:
        if not overwrite:
            refuse_hand_edits(self, route)
        if not route.moves and route.release.id == self.survey.state.release.id:
            return Changed()
        change = Change(
            id=secrets.token_hex(6),
            action=action,
            by="patchset",
            identity=self.survey.install.identity,
            release=route.release,
            moves=route.moves,
            previous=None,
        )
        transaction = self._transaction
        self._store.create()
        transaction.stage(change, self.survey.state.sequence, change.id, [*route.contents.values()])
        copies = transaction.keep_copies(change, route.kept)
        transaction.stop()
        transaction.swap(change.id)
        transaction.commit(change.id, None)
        return Changed([move.path for move in route.moves], copies if route.kept else None)

    def settle(self) -> None:
        """Undo a change that was cut short. A pristine tree keeps nothing but rescued copies."""
        if self._transaction.abort():
            self._transaction.restore()
        self._transaction.close()
        if not self._store.load().release.files and self._store.folder.exists():
            self._forget()
        self.survey = self._host.survey()

    def _forget(self) -> None:
        folder = self._store.folder
        (folder / "state.json").unlink(missing_ok=True)
        shutil.rmtree(folder / "blobs", ignore_errors=True)
        for leftover in filter(Path.is_file, folder.iterdir()):
            leftover.unlink()
        with suppress(OSError):
            folder.rmdir()
        self._transaction.site.discard()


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
