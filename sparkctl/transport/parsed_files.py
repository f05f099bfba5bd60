"""Parses a file once for a whole fleet, and again when it changes."""

import functools
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


def parsed_once(parse: Callable[[Path], T]) -> Callable[[Path], T]:
    """The result raises `OSError` where the file can't be read."""
    lock = threading.Lock()

    @functools.lru_cache(maxsize=1024)
    def parse_version(path: Path, _version: tuple[int, ...]) -> T:
        return parse(path)

    def parsed(path: Path) -> T:
        with lock:
            stat = path.stat()
            return parse_version(path, (stat.st_ino, stat.st_size, stat.st_mtime_ns))

    return parsed
