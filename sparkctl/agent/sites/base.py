"""What every place that holds a site-packages folder does."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import procfs, wire
from ..errors import AgentError
from ..hashing import digest_or_none
from ..lease import Lease
from ..messages import NO_INSTALL, FileChange, Install

WORK_FOLDER = ".sparkctl"
MARKER = f"{WORK_FOLDER}/patched.json"


@dataclass(frozen=True)
class Swap:
    """The way from the files of one release to those of another."""

    change: str
    new_release: str
    moves: Sequence[FileChange]
    """From what is there now. Empty when only the record changes."""
    old_files: Sequence[FileChange]
    """The old release in full, from pristine."""
    new_files: Sequence[FileChange]
    """The new release in full, from pristine."""
    folders: Sequence[str] = ()
    """Those that are no part of the pristine install."""
    identity: str = ""
    """Of the build that both releases are for."""


@dataclass(frozen=True)
class Marker:
    """Left in an install that is patched, for whoever comes without the state that says so."""

    state_folder: str
    user: str
    files: tuple[tuple[str, str], ...]
    """Paths, each with a hash that sparkctl may have put there."""


class Site(ABC):
    """Paths are relative to site-packages. Every method can be repeated after a kill."""

    served_hint = ""
    """What to look into when `served_hashes` are not the release's."""
    inode = ""
    """Tells it from every other install on every machine, where it could be shared."""
    error = ""

    @property
    @abstractmethod
    def key(self) -> str:
        """Names this install among the host's others, and outlasts upgrades of it."""

    @abstractmethod
    def ask(self, request: Mapping[str, Any]) -> Any:
        """The result that `inspector.py` gives in the serving interpreter."""

    @abstractmethod
    def read(self, paths: Sequence[str]) -> dict[str, bytes | None]:
        """The files as the next start will find them."""

    @abstractmethod
    def stage(self, swap: Swap, blob: Callable[[str], bytes]) -> None:
        """Make ready all that `apply` and `restore` need, while the old release serves."""

    @abstractmethod
    def apply(self, swap: Swap) -> None:
        """Put the new files in place. The service is stopped."""

    @abstractmethod
    def restore(self, swap: Swap, blob: Callable[[str], bytes]) -> list[str]:
        """Put the old files back, and return the paths that someone else has changed."""

    @abstractmethod
    def discard(self) -> None:
        """Remove what was staged. No change is pending."""

    def check(self, paths: Sequence[str]) -> None:  # noqa: B027 - most find out while staging
        """Refuse files that can't be swapped. Changes nothing."""

    def renew(self, lease: Lease) -> None:  # noqa: B027 - most gates read the lease themselves
        """Tell the site's own boot gate how long the pending release may start."""

    def commit(self, swap: Swap) -> None:  # noqa: B027 - most sites have only the files
        """Make the new files last, just before the state says so. `restore` can still follow."""

    def mark(self, state_folder: Path, files: Sequence[FileChange]) -> None:
        """Leave a `Marker`, where patches would outlast a lost state."""
        # A reinstall leaves added files behind, and must still clear the way.
        telling = [move for move in files if move.old and move.new] or files
        if pairs := sorted({(move.path, move.new) for move in telling if move.new}):
            marker = Marker(str(state_folder), procfs.user_name(os.geteuid()), tuple(pairs))
            if self.marker() != marker:
                self._write_marker(wire.dumps(marker))

    def unmark(self, state_folder: Path) -> None:
        """Remove the marker, if that state left it."""
        if (marker := self.marker()) and marker.state_folder == str(state_folder):
            self._write_marker(None)

    def marker(self) -> Marker | None:
        with suppress(OSError, ValueError):
            marker: Marker = wire.decode(Marker, json.loads(self._read_marker() or b""))
            return marker
        return None

    def _read_marker(self) -> bytes | None:
        return None

    def _write_marker(self, content: bytes | None) -> None:  # noqa: B027 - not all need one
        """None removes it."""

    def edits_since(self, time: float) -> dict[str, str]:
        """vLLM's files that were edited, and the packages it needs that were installed, by name."""
        return {}

    def remove_servers_folder(self, folder: Path) -> None:  # noqa: B027 - most have no more rights
        """Remove a folder on the host that the server wrote as another user."""

    def served_hashes(self, paths: Sequence[str]) -> dict[str, str | None] | None:
        """The running server's own files, where they can differ from what `read` gives.

        Besides `paths`, it names those that another release has left changed.
        """
        return None

    def hashes(self, paths: Sequence[str]) -> dict[str, str | None]:
        return {path: digest_or_none(data) for path, data in self.read(paths).items()}

    def install(self) -> Install:
        install: Install = wire.decode(Install, self.ask({"op": "install"}))
        return install

    def changed_at(self, paths: Sequence[str]) -> float | None:
        """When the newest of the files was written, where that can be known."""
        return None

    def modes(self, paths: Sequence[str]) -> dict[str, int]:
        """The permission bits of those that exist, where a deletion would lose them."""
        return {}

    def links(self, paths: Sequence[str]) -> dict[str, str]:
        """Where those that are symlinks lead."""
        return {}

    def missing_folders(self, paths: Sequence[str]) -> set[str]:
        """The folders that writing these files would make, where an undo must remove them."""
        return set()


class NoSite(Site):
    """Stands in on a host that has no vLLM yet, which a first release can be undone to."""

    def __init__(self, error: str) -> None:
        self.error = error

    @property
    def key(self) -> str:
        return ""

    def install(self) -> Install:
        return NO_INSTALL

    def ask(self, request: Mapping[str, Any]) -> Any:
        raise AgentError(self.error)

    def read(self, paths: Sequence[str]) -> dict[str, bytes | None]:
        return dict.fromkeys(paths)

    def stage(self, swap: Swap, blob: Callable[[str], bytes]) -> None:
        if swap.moves:
            raise AgentError(self.error)

    def apply(self, swap: Swap) -> None:
        pass

    def restore(self, swap: Swap, blob: Callable[[str], bytes]) -> list[str]:
        return []

    def discard(self) -> None:
        pass


def parse_answer(output: str, parse: Callable[[str], Any] = json.loads) -> Any:
    """Read the inspector's last line: `sitecustomize` and the like may print before it."""
    try:
        return result_of(parse(output.strip().rpartition("\n")[2]))
    except (ValueError, LookupError, TypeError, SyntaxError):
        raise AgentError(f"the serving interpreter gave no answer: {output[-400:]!r}") from None


def result_of(answer: Mapping[str, Any]) -> Any:
    if "error" in answer:
        raise AgentError(answer["error"])
    return answer["result"]
