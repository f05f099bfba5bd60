"""What every kind of runtime does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from ..settings import Launch, Runtime

Progress = Callable[[str], None]


class Runtimes(ABC):
    """One server's runtimes of one kind. None of this touches the server that runs."""

    def __init__(self, state_folder: Path) -> None:
        self.state_folder = state_folder
        self.wheels = state_folder / "wheels"
        """Holds the project's wheels, at the paths that `Runtime.packages` has."""

    @abstractmethod
    def find(self, wanted: Runtime) -> Runtime | None:
        """That very one if it has an id; otherwise the newest that was built as it asks."""

    @abstractmethod
    def build(self, wanted: Runtime, env: Mapping[str, str], progress: Progress) -> Runtime:
        """From its `digest` and `versions` if it has them, and otherwise from the newest."""

    @abstractmethod
    def python(self, launch: Launch, env: Mapping[str, str]) -> list[str]:
        """Runs its interpreter as the server will see the host, if the caller sets `env`."""

    @abstractmethod
    def prune(self, keep: Collection[Runtime]) -> None:
        """Remove all others that sparkctl made or fetched for this server."""
