"""Child processes that carry a connection. None of them has the controller's terminal.

So Ctrl-C reaches only the controller, which still needs the connection to roll back, and no
child can stop to prompt.
"""

import fcntl
import functools
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

from sparkctl.transport.link import exit_error
from sparkctl.transport.pipe import Unreachable

READ_SIZE = 1 << 18
EXIT_SECONDS = 2

# A subshell waits on a pipe that closes when the controller dies, however it dies. The kernel's
# own parent-death signal won't do: it fires when the thread that started the child ends.
_KILL_WITH_PARENT = """
(read -r _ <"/dev/fd/$1"; kill -KILL 0) >/dev/null 2>&1 &
shift
SPARKCTL_CHILD_PID=$$ exec "$@"
"""


@functools.cache
def _parent_pipe() -> int:
    """The read end of a pipe whose write end only this process holds."""
    # Above the standard streams, which the child replaces, even if one of ours is closed.
    return fcntl.fcntl(os.pipe()[0], fcntl.F_DUPFD_CLOEXEC, 3)


class Child:
    """Its streams are sockets, since shutting one down wakes the threads that wait on it.

    With `dies_with_parent`, `close` or the controller's death kills it and all that it started.
    Otherwise it only sees its input end, as a program at the far end of SSH does.
    """

    def __init__(self, *, dies_with_parent: bool) -> None:
        self._dies_with_parent = dies_with_parent
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._lock = threading.Lock()

    def spawn(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        inherited = [_parent_pipe()] if self._dies_with_parent else []
        if self._dies_with_parent:
            argv = ["/bin/sh", "-c", _KILL_WITH_PARENT, "sh", str(inherited[0]), *argv]
        with self._lock:
            if self._closed:
                raise Unreachable("the connection was closed")
            self.stream, far_stream = socket.socketpair()
            self._errors, far_errors = socket.socketpair()
            with far_stream, far_errors:
                self._process = subprocess.Popen(
                    argv,
                    stdin=far_stream.fileno(),
                    stdout=far_stream.fileno(),
                    stderr=far_errors.fileno(),
                    env=env,
                    pass_fds=inherited,
                    start_new_session=True,
                )

    def write(self, data: bytes) -> None:
        self.stream.sendall(data)

    def read(self) -> bytes:
        return _receive(self.stream)

    def read_errors(self) -> bytes:
        return _receive(self._errors)

    def exit_status(self) -> int | None:
        assert self._process
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(EXIT_SECONDS)
        return None

    def close(self) -> None:
        with self._lock:
            was_closed, self._closed = self._closed, True
        if was_closed or not self._process:
            return
        for end in (self.stream, self._errors):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()
        if self._dies_with_parent:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        threading.Thread(target=self._process.wait, daemon=True).start()


def _receive(end: socket.socket) -> bytes:
    try:
        return end.recv(READ_SIZE)
    except OSError:
        return b""


class LocalLink(Child):
    """The transport to the controller's own machine."""

    def __init__(self) -> None:
        super().__init__(dies_with_parent=False)

    def start(self, command: str) -> None:
        self.spawn(["/bin/sh", "-c", command])

    def failure(self, errors: str) -> Unreachable:
        return exit_error(self.exit_status(), errors)
