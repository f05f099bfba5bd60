"""What every transport offers: one program on a host, and its standard streams."""

from dataclasses import dataclass, field
from typing import Literal, Protocol

from sparkctl.errors import Refused


class Unreachable(Refused):
    """The connection could not be made, or has ended."""


@dataclass(frozen=True, kw_only=True)
class Become:
    user: str = "root"
    password: str | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    address: str
    connection: Literal["ssh", "paramiko", "local"] | None = None
    """None picks the OpenSSH client, or paramiko where there is a password or no client."""
    port: int | None = None
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    private_key_file: str | None = None
    ssh_args: tuple[str, ...] = ()
    python: str = "python3"
    """The interpreter that runs the agent."""
    become: Become | None = None
    timeout: float = 10


class Pipe(Protocol):
    def send(self, data: bytes) -> None:
        """Write all of it to the program's stdin, or raise `Unreachable`."""

    def receive(self) -> bytes:
        """Wait for some of its stdout. At the end, raise `Unreachable` with the cause."""

    def close(self) -> None:
        """End the connection at once. It wakes other threads that send or receive."""
