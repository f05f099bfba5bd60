"""Reads one start's lines from a log, in bounded memory however long it or its lines are."""

import codecs
import gzip
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from io import BufferedIOBase
from itertools import islice
from pathlib import Path

from ..errors import AgentError
from ..hashing import digest

MAX_LINE = 16 * 1024
"""A longer line is folded into several, so that nothing in it is lost to a search."""
MAX_TAIL = 4 * 1024 * 1024

_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# A progress bar redraws itself after a bare carriage return.
_RETURN = re.compile(r"\r+\n?")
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
    """One start's share of a log file, followed through rotation."""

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
        return search(_read_all(self._parts()), patterns, limit)

    def tail(self, lines: int) -> list[str]:
        wanted: list[tuple[Path, int]] = []
        room = min((lines + 1) * MAX_LINE, 2 * MAX_TAIL)
        for path, offset in reversed(self._parts()):
            if room > 0:
                size = _size(path)
                start = offset if path.suffix == ".gz" else max(offset, size - room)
                wanted.insert(0, (path, start))
                room -= max(size - start, 0)
        return tail(_read_all(wanted), lines)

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


def mark_of(chunks: Iterable[bytes]) -> Mark:
    """Like `LogFile.mark`, for a log that can be had only whole, such as a command's output."""
    size, last = 0, b""
    for chunk in chunks:
        size, last = size + len(chunk), (last + chunk)[-_FINGERPRINTED:]
    return Mark(size, digest(last))


def after_mark(mark: Mark, whole: Callable[[], Iterable[bytes]]) -> Iterator[bytes]:
    """What was appended to such a log since, or everything if it has begun anew."""
    chunks, rest = iter(whole()), b""

    def up_to_mark() -> Iterator[bytes]:
        nonlocal rest
        left = mark.offset
        while left > 0 and (chunk := next(chunks, None)) is not None:
            yield chunk[:left]
            rest, left = chunk[left:], left - len(chunk)

    if not mark.offset or mark_of(up_to_mark()) == mark:
        yield rest
        yield from chunks
    else:
        yield from whole()


def search(chunks: Iterable[bytes], patterns: Sequence[str], limit: int) -> dict[str, list[str]]:
    """For each regex, the first `limit` lines that match. It reads no further than it must."""
    regexes = {pattern: _compile(pattern) for pattern in patterns}
    found: dict[str, list[str]] = {pattern: [] for pattern in patterns}
    for lines in _batches(chunks):
        for pattern, matches in found.items():
            matches += islice(filter(regexes[pattern].search, lines), max(limit - len(matches), 0))
        if all(len(matches) >= limit for matches in found.values()):
            break
    return found


def tail(chunks: Iterable[bytes], count: int) -> list[str]:
    """The last `count` lines, or as many of them as fit in `MAX_TAIL` characters."""
    kept: deque[str] = deque()
    size = 0
    for lines in _batches(chunks) if count > 0 else ():
        for line in lines[-count:]:
            kept.append(line)
            size += len(line) + 1
        while len(kept) > count or size > MAX_TAIL:
            size -= len(kept.popleft()) + 1
    return list(kept)


def _compile(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise AgentError(f"{pattern!r} is not a regular expression here: {error}") from error


def _batches(chunks: Iterable[bytes]) -> Iterator[list[str]]:
    unfinished = ""
    for text in codecs.iterdecode(chunks, "utf-8", errors="replace"):
        text = unfinished + text
        # The last character waits if it is a return, since a newline may follow it.
        end = max(text.rfind("\n"), text.rfind("\r", 0, len(text.rstrip("\r")))) + 1
        end += max(len(text) - end - 1, 0) // MAX_LINE * MAX_LINE
        unfinished = text[end:]
        yield _lines(text[:end])
    yield _lines(unfinished)


def _lines(text: str) -> list[str]:
    if "\x1b" in text:
        text = _ESCAPE.sub("", text)
    if "\r" in text:
        text = _RETURN.sub("\n", text)
    # Truncating a log under a writer that doesn't append leaves a hole of zeros.
    text = text.replace("\0", "")
    lines = text.removesuffix("\n").split("\n") if text else []
    if max(map(len, lines), default=0) <= MAX_LINE:
        return lines
    return [line[at : at + MAX_LINE] for line in lines for at in range(0, len(line) or 1, MAX_LINE)]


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
    return gzip.open(path) if path.suffix == ".gz" else path.open("rb")


def _fingerprint(path: Path, offset: int) -> str:
    count = min(offset, _FINGERPRINTED)
    return digest(b"".join(_read(path, offset - count, count)))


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
