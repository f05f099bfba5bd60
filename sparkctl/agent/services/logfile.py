"""One start's share of a log file, followed through rotation."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path

from ..errors import AgentError
from . import logs

_CHUNK = 256 * 1024
_FINGERPRINTED = 4096
# logrotate's names: serve.log.1, serve.log.2.gz, serve.log-20260131.
_ROTATED = r"[.-]\d[\d-]*(\.gz)?"


@dataclass(frozen=True)
class Mark:
    """Where a log ended before a start. Inodes don't outlast rotation, so content tells."""

    offset: int = 0
    fingerprint: str = ""
    """Of the bytes just before `offset`."""
    rotated_until: int = 0
    """The modification time, in nanoseconds, of the newest rotated copy there was."""


@dataclass(frozen=True)
class LogFile:
    path: Path
    since: Mark = Mark()

    def mark(self) -> Mark:
        """Take this before a start that appends to the file, and pass it as `since`."""
        newest = max((_modified(part) for part in self.rotated()), default=0)
        size = _size(self.path)
        return Mark(size, _fingerprint(self.path, size), newest)

    def chunks(self) -> Iterator[bytes]:
        return _read_all(self._parts())

    def search(self, patterns: Sequence[str], limit: int) -> dict[str, list[str]]:
        return logs.search(_read_all(self._parts()), patterns, limit)

    def tail(self, lines: int) -> list[str]:
        wanted: list[tuple[Path, int]] = []
        room = min((lines + 1) * logs.MAX_LINE, 2 * logs.MAX_TAIL)
        for path, offset in reversed(self._parts()):
            if room > 0:
                size = _size(path)
                start = offset if path.suffix == ".gz" else max(offset, size - room)
                wanted.insert(0, (path, start))
                room -= max(size - start, 0)
        return logs.tail(_read_all(wanted), lines)

    def rotated(self) -> list[Path]:
        """Oldest first."""
        name = re.compile(re.escape(self.path.name) + _ROTATED)
        try:
            copies = [path for path in self.path.parent.iterdir() if name.fullmatch(path.name)]
        except OSError:
            return []
        return sorted(sorted(copies, reverse=True), key=_modified)

    def _parts(self) -> list[tuple[Path, int]]:
        """The files to read in order, each with the offset to start from."""
        since = self.since
        paths = [path for path in self.rotated() if _modified(path) > since.rotated_until]
        parts = [(path, 0) for path in (*paths, self.path)]
        for index, (path, _) in enumerate(parts):
            if since.offset and _fingerprint(path, since.offset) == since.fingerprint:
                return [(path, since.offset), *parts[index + 1 :]]
        return parts


def _read_all(parts: Sequence[tuple[Path, int]]) -> Iterator[bytes]:
    for path, offset in parts:
        yield from _read(path, offset)


def _read(path: Path, offset: int, count: int | None = None) -> Iterator[bytes]:
    """Ends where the file ended when we came, or a busy writer could keep us for ever."""
    if count is None:
        count = 2**63 if path.suffix == ".gz" else _size(path) - offset
    try:
        with _open(path) as file:
            file.seek(offset)
            while count > 0 and (chunk := file.read(min(count, _CHUNK))):
                count -= len(chunk)
                yield chunk
    except (FileNotFoundError, EOFError):
        return
    except OSError as error:
        raise AgentError(f"can't read the log {path}: {error.strerror or error}") from error


def _open(path: Path) -> BufferedIOBase:
    if path.suffix != ".gz":
        return path.open("rb")
    import gzip

    return gzip.open(path)


def _fingerprint(path: Path, offset: int) -> str:
    count = min(offset, _FINGERPRINTED)
    return hashlib.sha256(b"".join(_read(path, offset - count, count))).hexdigest()


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
    except OSError as error:
        raise AgentError(f"can't read the log {path}: {error.strerror}") from error


def _modified(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return 0
