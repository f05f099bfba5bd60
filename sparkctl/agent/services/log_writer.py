"""Copies a server's output from stdin to its log, within a limit.

This file runs on its own, detached, until nothing holds the other end of its pipe. It always
reads on, and drops what it can't write, so a full disk neither blocks nor kills the server.
"""

import os
from contextlib import suppress

PATH_VARIABLE = "SPARKCTL_LOG"
PART_BYTES = 8 << 20
"""A log has three parts at most: its beginning in NAME.2, and its end in NAME.1 and NAME."""
SMALL_PART_BYTES = 128 << 10
LOW_DISK_BYTES = 256 << 20
"""With less than this free, parts are small, so that a log is never what fills the disk."""


class Log:
    def __init__(self, path: str) -> None:
        self._path = path
        self._has_beginning = False

    def write(self, data: bytes) -> None:
        # Opened for each write, since somebody may have rotated or deleted it.
        with suppress(FileExistsError):
            os.mkdir(os.path.dirname(self._path), 0o700)
        with open(self._path, "ab", opener=_open_privately) as file:
            disk = os.fstatvfs(file.fileno())
            is_low = disk.f_bavail * disk.f_frsize < LOW_DISK_BYTES
            room = max((SMALL_PART_BYTES if is_low else PART_BYTES) - file.tell(), 0)
            if len(data) <= room:
                file.write(data)
                return
            whole_lines = data.rfind(b"\n", 0, room) + 1
            file.write(data[:whole_lines])
        os.replace(self._path, f"{self._path}.{1 if self._has_beginning else 2}")
        self._has_beginning = True
        self.write(data[whole_lines:])


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def main() -> None:
    log = Log(os.environ[PATH_VARIABLE])
    while data := os.read(0, 64 << 10):
        with suppress(OSError):
            log.write(data)


if __name__ == "__main__":
    main()
