"""A container's log for its latest run, and logs that can be had only whole."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .. import docker
from .logfile import LogFile, Mark

_EARLY_LINES = 5
"""Seconds. Older engines take a container's start time after it has begun to write."""


def output(container: docker.Container, asked_at: float, lines: int | None) -> Iterator[bytes]:
    """`asked_at` is when sparkctl last started it. With `lines`, the end is enough."""
    bounds = (container.started_at - _EARLY_LINES, container.finished_at, asked_at)
    since = max(bound for bound in bounds if bound <= container.started_at)
    if lines is not None and container.restarts:
        since = asked_at  # The cause of a restart loop is in the run before.
    return docker.log(container, max(since, 1), lines)


def file_inside(container: docker.Container, path: str) -> Iterator[bytes]:
    """Nothing, until the server has made the file, or once the container is being removed."""
    with suppress(docker.DockerError), docker.open_file(container, path) as found:
        while found and (chunk := found[1].read(io.DEFAULT_BUFFER_SIZE)):
            yield chunk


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
    import tempfile  # slow to import, and seldom needed

    with tempfile.TemporaryDirectory(prefix="sparkctl-") as folder:
        path = Path(folder, "log")
        with path.open("wb") as file:
            file.writelines(chunks)
        yield path
