"""Reads and writes a container's files with `docker cp`, which works while it is stopped.

`docker cp` can't delete. A file is deleted by laying a dangling link over it, which Python takes
for no file; `visitor.sweep` removes these tombstones once the container runs again.
"""

import io
import os
import tarfile
import time
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath

from .. import docker
from .visit import File, Rights, inside
from .visitor import TOMBSTONE


def read(container: docker.Container, root: str, paths: Iterable[str]) -> dict[str, File | None]:
    return {path: _read(container, f"{root}/{inside(path)}") for path in paths}


def write(
    container: docker.Container,
    root: str,
    files: Mapping[str, tuple[bytes | None, Rights]],
    cache_tag: str,
) -> None:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for path in bytecode(files, cache_tag):
            _add(tar, path, None, Rights())
        for path, (content, rights) in files.items():
            _add(tar, inside(path), content, rights)
    docker.put_archive(container, root, buffer.getvalue())
    os.sync()  # Docker doesn't, and its folders are closed to us.


def bytecode(paths: Iterable[str], cache_tag: str) -> list[str]:
    sources = (PurePosixPath(path) for path in paths if path.endswith(".py"))
    return [
        str(source.parent / "__pycache__" / f"{source.stem}.{cache_tag}{level}.pyc")
        for source in sources
        for level in ("", ".opt-1", ".opt-2")
    ]


def _read(container: docker.Container, path: str) -> File | None:
    with docker.open_file(container, path) as found:
        if found is None:
            return None
        member, content = found
        rights = Rights(member.mode & 0o7777, member.uid, member.gid)
        return File(content.read(), rights, member.mtime)


def _add(tar: tarfile.TarFile, path: str, content: bytes | None, rights: Rights) -> None:
    member = tarfile.TarInfo(path)
    member.mode, member.uid, member.gid = rights.mode, rights.uid, rights.gid
    member.mtime = int(time.time())
    if content is None:
        member.type, member.linkname = tarfile.SYMTYPE, TOMBSTONE
    else:
        member.size = len(content)
    tar.addfile(member, io.BytesIO(content or b""))
