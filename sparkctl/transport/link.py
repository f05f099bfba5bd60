"""The part of a pipe that differs from one transport to the next."""

from typing import Protocol

from sparkctl.transport.pipe import Unreachable


class TurnedAway(Unreachable):
    """The SSH server hung up before its greeting, as it does to a burst of connections."""


class Link(Protocol):
    """One shell command on a host. The reads give b"" at the end, whatever ended them."""

    def start(self, command: str) -> None: ...

    def write(self, data: bytes) -> None:
        """Write all of it, or raise `OSError`."""

    def read(self) -> bytes: ...

    def read_errors(self) -> bytes: ...

    def failure(self, errors: str) -> Unreachable:
        """Why the output has ended, given the last lines of stderr."""

    def close(self) -> None:
        """Safe at any time, from any thread, and more than once."""


def ended(status: int | None, errors: str) -> Unreachable:
    """Describe the end of a program. `status` is None where the host never reported one."""
    if status is None:
        what = "the connection was lost"
    elif status < 0:
        what = f"the program on the host was killed by signal {-status}"
    else:
        what = f"the program on the host exited with status {status}"
    hint = "If Python is elsewhere on the host, set ansible_python_interpreter."
    return Unreachable(f"{what}: {errors}" if errors else what, hint if status == 127 else "")
