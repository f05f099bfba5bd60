"""What every place that holds a site-packages folder does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..messages import Move


@dataclass(frozen=True)
class Swap:
    """The way from the files of one release to those of another."""

    change: str
    old_release: str
    new_release: str
    moves: Sequence[Move]
    """From what is there now. Empty when only the record changes."""
    old_files: Sequence[Move]
    """The old release in full, from pristine."""
    new_files: Sequence[Move]
    """The new release in full, from pristine."""


class Site(ABC):
    """Paths are relative to site-packages. Every method can be repeated after a kill."""

    @property
    @abstractmethod
    def key(self) -> str:
        """Names this install among the host's others, and outlasts upgrades of it."""

    @abstractmethod
    def ask(self, request: Mapping[str, Any]) -> Any:
        """Have the serving interpreter answer a request, by running `inspector.py`."""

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

    def served_hashes(self, paths: Sequence[str]) -> dict[str, str | None] | None:
        """The running server's own files, where they can differ from what `read` gives."""
        return None
