"""What every kind of service does."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from .. import messages
from ..settings import ServiceSettings


class Service(ABC):
    """Keeps its records on the disk: the agent, its successor and the guard each make their own.

    Every method has a deadline, and raises `AgentError` for what a person can mend.
    """

    def check(self) -> None:  # noqa: B027 - a kind may have nothing to check
        """Refuse, before anything stops, what would make a restart fail. Changes nothing."""

    def start_files(self) -> list[Path]:
        """What a start reads that no release holds: a unit, a Compose file, a script."""
        return []

    def restart_obstacles(self) -> list[str]:
        """Other reasons why the running server could not be started again as it is."""
        return []

    def running_settings(self) -> ServiceSettings | None:
        """Those that the running server was really started with, where that can be read."""
        return None

    def keep_down(self) -> None:  # noqa: B027 - only a service manager starts one at boot
        """Have its own manager not start it at the next boot."""

    def allow_at_boot(self) -> None:  # noqa: B027
        """Undo `keep_down`, if that changed anything."""

    def take_over(self, pid: int) -> None:  # noqa: B027 - a unit knows its own process
        """Count a server that somebody else started as its latest start."""

    @abstractmethod
    def status(self) -> messages.ServiceStatus:
        """Changes nothing. Polled a few times a second during a start."""

    @abstractmethod
    def stop(self) -> None:
        """Return once the port and every process are gone. Stopping twice is fine."""

    @abstractmethod
    def start(self) -> None:
        """Launch a stopped service, detached from the agent; don't wait for the model."""

    @abstractmethod
    def search_log(self, patterns: Sequence[str], limit: int) -> dict[str, list[str]]:
        """For each regex, up to `limit` lines of the latest start that match it."""

    @abstractmethod
    def log_tail(self, lines: int) -> list[str]:
        """The last lines of the latest start, also when it has crashed or been stopped."""
