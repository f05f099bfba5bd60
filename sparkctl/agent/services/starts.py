"""The starts that the `process` kind has made, each on record as the name of its log.

A name appears in one rename and takes no space, so a server can be started on a full disk.
"""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

from . import procfs
from .logfile import LogFile
from .procfs import Process

KEPT = 5
MARKER = "SPARKCTL_START_ID"
_NAME = re.compile(r"(\d+)_(\d+)_(\d+)_([0-9a-f-]+)\.log")


@dataclass(frozen=True)
class Start:
    folder: Path
    number: int
    leader: Process
    boot_id: str

    @property
    def id(self) -> str:
        return f"{self.number:04}_{self.leader.pid}_{self.leader.start_ticks}_{self.boot_id}"

    @property
    def log(self) -> Path:
        return self.folder / f"{self.id}.log"

    @property
    def exit_file(self) -> Path:
        return self.folder / f"{self.id}.exit"

    def exit_code(self) -> int | None:
        """None while the command runs, and after it was stopped."""
        try:
            return int(self.exit_file.read_text())
        except (OSError, ValueError):
            return None

    def is_of_this_boot(self) -> bool:
        return self.boot_id == procfs.boot_id()

    def is_led(self) -> bool:
        return self.is_of_this_boot() and self.leader.is_alive()

    def members(self) -> set[Process]:
        """Its session, whatever left the session, and their children.

        A session's number can be reused once it is empty, so one of its processes must vouch
        for it. Not all can: vLLM's engine overwrites its environment with its title.
        """
        if not self.is_of_this_boot():
            return set()
        later = [each for each in procfs.processes() if each.start_ticks >= self.leader.start_ticks]
        known = {each for each in later if each == self.leader or self._has_marked(each)}
        if any(each.session == self.leader.pid for each in known):
            known.update(each for each in later if each.session == self.leader.pid)
        return procfs.with_descendants(known, later)

    def _has_marked(self, process: Process) -> bool:
        if process.environment().get(MARKER) == self.id:
            return True
        in_session = process.session == self.leader.pid
        return in_session and any(self.id in process.link(fd) for fd in ("fd/1", "fd/2"))


def recorded(folder: Path) -> list[Start]:
    """Oldest first. A start whose log has been rotated away still counts."""
    try:
        names = [_NAME.match(path.name) for path in folder.iterdir()]
    except FileNotFoundError:
        return []
    starts = {
        Start(folder, int(name[1]), Process(int(name[2]), int(name[3])), name[4])
        for name in names
        if name
    }
    return sorted(starts, key=lambda start: start.number)


def prune(folder: Path) -> None:
    for start in recorded(folder)[:-KEPT]:
        for path in (start.exit_file, *LogFile(start.log).rotated(), start.log):
            with contextlib.suppress(OSError):
                path.unlink()
