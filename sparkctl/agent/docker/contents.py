"""A container's files and its log. None of this needs it to run."""

import io
import posixpath
import struct
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

from ..errors import AgentError
from . import engine
from .containers import Container

_MAX_LINKS = 8
_FRAME_HEADER = struct.Struct(">4xI")


@contextmanager
def open_file(
    container: Container, path: str
) -> Iterator[tuple[tarfile.TarInfo, IO[bytes]] | None]:
    """None if it is not there, or is a link that leads nowhere."""
    for _ in range(_MAX_LINKS):
        with _archive(container, path) as tar:
            member = tar.next() if tar else None
            if tar is None or member is None:
                yield None
                return
            if not member.issym():
                if not (content := tar.extractfile(member)):
                    break
                yield member, content
                return
            path = posixpath.join(posixpath.dirname(path), member.linkname)
    raise AgentError(f"{path} in container {container.name} is not a file")


def put_archive(container: Container, folder: str, archive: bytes) -> None:
    query = {"path": folder, "noOverwriteDirNonDir": 1}
    try:
        engine.ask("PUT", f"/containers/{container.id}/archive", query, archive)
    except engine.DockerError as error:
        raise AgentError(f"`docker cp` into container {container.name} fails. {error}") from None


def changed_paths(container: Container) -> list[str]:
    """Those that differ from its image's."""
    changes = engine.ask("GET", f"/containers/{container.id}/changes")
    return [change["Path"] for change in changes or ()]


def log(container: Container, since: float, lines: int | None) -> Iterator[bytes]:
    tail = "all" if lines is None else lines
    query = {"stdout": 1, "stderr": 1, "since": f"{since:.6f}", "tail": tail}
    with engine.opened("GET", f"/containers/{container.id}/logs", query) as response:
        if container.has_terminal:
            yield from iter(lambda: response.read(io.DEFAULT_BUFFER_SIZE), b"")
        while header := response.read(_FRAME_HEADER.size):
            yield response.read(*_FRAME_HEADER.unpack(header))


@contextmanager
def _archive(container: Container, path: str) -> Iterator[tarfile.TarFile | None]:
    with ExitStack() as stack:
        try:
            request = engine.opened("GET", f"/containers/{container.id}/archive", {"path": path})
            response = stack.enter_context(request)
        except engine.NotFound:
            yield None
            return
        try:
            yield stack.enter_context(tarfile.open(fileobj=response, mode="r|"))
        except tarfile.TarError as error:
            raise AgentError(f"can't copy {path} from {container.name}: {error}") from None
        response.read(tarfile.RECORDSIZE)  # Past the archive's padding, the connection is free.
