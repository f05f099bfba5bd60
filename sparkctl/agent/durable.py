"""Changes to files that a power cut can't tear. Each is on the disk when it returns."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

Owner = tuple[int, int]


def write(path: Path, data: bytes, mode: int = 0o600, owner: Owner | None = None) -> None:
    """Replace the file, all or nothing."""
    replace(path, data, mode, owner)
    sync(path.parent)


def replace(path: Path, data: bytes, mode: int = 0o600, owner: Owner | None = None) -> None:
    """The same, but it lasts only once its folder is synced."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        create(draft, data, mode, owner)
        os.replace(draft, path)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        raise


def create(path: Path, data: bytes, mode: int = 0o600, owner: Owner | None = None) -> None:
    """Write a file that nobody reads yet. Its name lasts once its folder is synced."""
    # Never through an existing name, which may be a hard link to someone else's file.
    path.unlink(missing_ok=True)
    with _opened(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as descriptor:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(descriptor, rest) :]
        if owner:
            with suppress(PermissionError):  # only root may give a file away
                os.fchown(descriptor, *owner)
        os.fchmod(descriptor, mode)
        os.fsync(descriptor)


def rename(source: Path, destination: Path) -> None:
    os.replace(source, destination)
    sync(destination.parent)


def remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        path.unlink()
        sync(path.parent)


def make_folder(path: Path, mode: int = 0o700, owner: Owner | None = None) -> None:
    """Make it, and any parents that it lacks."""
    if path.is_dir():
        return
    make_folder(path.parent, mode, owner)
    with suppress(FileExistsError):
        os.mkdir(path, mode)
        os.chmod(path, mode)
        if owner:
            with suppress(PermissionError):
                os.chown(path, *owner)
    sync(path.parent)


def sync(folder: Path) -> None:
    with _opened(folder, os.O_RDONLY) as descriptor:
        os.fsync(descriptor)


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
