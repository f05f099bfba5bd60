"""The part of a pipe that differs from one transport to the next, and how its end is explained."""

import threading
from collections.abc import Callable
from typing import Protocol

from sparkctl.text import printable
from sparkctl.transport.pipe import Unreachable

_TAIL_BYTES = 4096
_TAIL_LINES = 8
_TAIL_WAIT_SECONDS = 2


class ClosedBeforeGreeting(Unreachable):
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


def exit_error(status: int | None, errors: str) -> Unreachable:
    """Describe the end of a program. `status` is None where the host never reported one."""
    if status is None:
        what = "the connection was lost"
    elif status < 0:
        what = f"the program on the host was killed by signal {-status}"
    else:
        what = f"the program on the host exited with status {status}"
    hint = "If Python is elsewhere on the host, set ansible_python_interpreter."
    return Unreachable(f"{what}: {errors}" if errors else what, hint if status == 127 else "")


class ErrorTail:
    """Drains a program's stderr, so that it never blocks, and keeps the end of it."""

    def __init__(
        self,
        read: Callable[[], bytes],
        prompt: bytes = b"",
        on_prompt: Callable[[], None] = lambda: None,
    ) -> None:
        self._tail = b""
        self._drainer = threading.Thread(
            target=self._drain, args=(read, prompt, on_prompt), daemon=True
        )
        self._drainer.start()

    def text(self) -> str:
        """The last lines, for a program that has ended; it waits a little for them."""
        self._drainer.join(_TAIL_WAIT_SECONDS)
        lines = printable(self._tail.decode(errors="replace")).splitlines()
        return "\n".join([line for line in lines if line.strip("@ \t")][-_TAIL_LINES:])

    def _drain(
        self, read: Callable[[], bytes], prompt: bytes, on_prompt: Callable[[], None]
    ) -> None:
        while data := read():
            tail = self._tail + data
            self._tail = tail.replace(prompt, b"")[-_TAIL_BYTES:]
            if prompt and prompt in tail:
                on_prompt()
