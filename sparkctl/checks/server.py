"""What the checks can do to a server, be it one host or several ranks."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from sparkctl.agent.messages import Call, CommandResult, HttpReply, Replay, ServiceStatus


class Server(Protocol):
    """Mappings are by host name, rank 0 first, and log lines come redacted.

    Any call may raise a `SparkctlError` (a lost link, Ctrl-C) that a check must let through.
    With several ranks, calls are made while an `http` or a `replay` still waits in another
    thread.
    """

    def http(
        self, path: str, body: Mapping[str, object] | None = None, *, timeout: float
    ) -> HttpReply:
        """GET, or POST `body` as JSON, from rank 0's own machine and with its API key."""

    def replay(self, calls: Sequence[Call], *, width: int, watch: bool, timeout: float) -> Replay:
        """`Host.replay` on rank 0, with its API key."""

    def status(self) -> Mapping[str, ServiceStatus]: ...

    def search_log(
        self, patterns: Sequence[str], limit: int = 1
    ) -> Mapping[str, Mapping[str, Sequence[str]]]:
        """By host and then by regex, the first lines of this start that match."""

    def log_tail(self, lines: int) -> Mapping[str, Sequence[str]]: ...

    def run(self, command: str, *, timeout: float) -> CommandResult:
        """Run a shell command on rank 0."""

    def sleep(self, seconds: float) -> None: ...

    def progress(self, text: str) -> None:
        """Tell the user what is being waited for."""
