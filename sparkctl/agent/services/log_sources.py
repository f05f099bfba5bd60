"""A container's log for its latest run, and logs that can be had only whole."""

import io
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .. import docker, shell
from ..errors import AgentError
from .logfile import LogFile, Mark

TIMEOUT = 120
_EARLY_LINES = 5
"""Seconds. Older engines take a container's start time after it has begun to write."""


def output(container: docker.Container, asked_at: float, lines: int | None) -> Iterator[bytes]:
    """`asked_at` is when sparkctl last started it. With `lines`, the end is enough."""
    bounds = (container.started_at - _EARLY_LINES, container.finished_at, asked_at)
    since = max(bound for bound in bounds if bound <= container.started_at)
    if lines is not None and container.restarts:
        since = asked_at  # The cause of a restart loop is in the run before.
    end = [] if lines is None else [f"--tail={lines}"]
    argv = ["docker", "logs", f"--since={max(since, 1):.6f}", *end, container.id]
    return shell.stream(argv, TIMEOUT)


def file_inside(container: docker.Container, path: str) -> Iterator[bytes]:
    """Nothing, until the server has made the file."""
    with tempfile.TemporaryFile() as packed:
        try:
            copy = ["docker", "cp", "--follow-link", f"{container.id}:{path}", "-"]
            packed.writelines(shell.stream(copy, TIMEOUT))
            packed.seek(0)
            with tarfile.open(fileobj=packed, mode="r|") as tar:
                member = tar.next()
                content = tar.extractfile(member) if member and member.isfile() else None
                while content and (chunk := content.read(io.DEFAULT_BUFFER_SIZE)):
                    yield chunk
        except (AgentError, tarfile.TarError):
            return


def mark_of(chunks: Iterable[bytes]) -> Mark:
    with _spooled(chunks) as path:
        return LogFile(path).mark()


def since(mark: Mark, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """What was appended after the mark, or everything if the log has begun anew."""
    if not mark.offset:
        yield from chunks
        return
    with _spooled(chunks) as path:
        yield from LogFile(path, mark).chunks()


@contextmanager
def _spooled(chunks: Iterable[bytes]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="sparkctl-") as folder:
        path = Path(folder, "log")
        with path.open("wb") as file:
            file.writelines(chunks)
        yield path
