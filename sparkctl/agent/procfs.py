"""What Linux says about processes. Any of them may end while it is being asked about."""

import contextlib
import os
import pwd
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

_PF_EXITING, _PF_KTHREAD = 0x4, 0x200000
_EXEC_PATIENCE = 1


@dataclass(frozen=True)
class Process:
    """Equal to another only if it is the same process, and not one that reuses its pid."""

    pid: int
    start_ticks: int
    name: str = field(default="", compare=False)
    parent: int = field(default=0, compare=False)
    session: int = field(default=0, compare=False)
    flags: int = field(default=0, compare=False)
    is_asleep: bool = field(default=False, compare=False)

    @property
    def exiting(self) -> bool:
        """Its files can no longer be listed, though it may have them open for seconds yet."""
        return bool(self.flags & _PF_EXITING)

    def is_alive(self) -> bool:
        return find(self.pid) == self

    def send(self, signal: int) -> None:
        if self.is_alive():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(self.pid, signal)

    def started_at(self) -> float:
        """Rounded up, so that it never comes before a file change that the process saw."""
        booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        return booted + (self.start_ticks + 1) / os.sysconf("SC_CLK_TCK")

    def argv(self) -> list[str]:
        return self._read_memory("cmdline").rstrip("\0").split("\0")

    def environment(self) -> dict[str, str]:
        pairs = (entry.partition("=") for entry in self._read_memory("environ").split("\0"))
        return {name: value for name, equals, value in pairs if equals}

    def has_mapped(self, library: str) -> bool:
        return library in self._read("maps")

    def cgroups(self) -> list[str]:
        return [line.split(":", 2)[-1] for line in self._read("cgroup").splitlines()]

    def uid(self) -> int | None:
        return self._effective("Uid:")

    def gid(self) -> int | None:
        return self._effective("Gid:")

    def _effective(self, label: str) -> int | None:
        for line in self._read("status").splitlines():
            if line.startswith(label):
                return int(line.split()[2])
        return None

    def link(self, name: str) -> str:
        """Where `cwd`, `exe` or `fd/N` leads; empty if we may not look."""
        try:
            return os.readlink(f"/proc/{self.pid}/{name}")
        except OSError:
            return ""

    def open_files(self) -> set[str] | None:
        """None if we may not look."""
        try:
            return {self.link(f"fd/{fd}") for fd in os.listdir(f"/proc/{self.pid}/fd")}
        except PermissionError:
            return None
        except OSError:
            return set()

    def _read_memory(self, name: str) -> str:
        """In the middle of an exec it is empty, and the process would not be recognised."""
        deadline = time.monotonic() + _EXEC_PATIENCE
        while not (text := self._read(name)) and self._is_in_exec() and time.monotonic() < deadline:
            time.sleep(0.002)
        return text or self._read(name)

    def _is_in_exec(self) -> bool:
        now = find(self.pid)
        has_memory = now is not None and now == self and not now.flags & (_PF_EXITING | _PF_KTHREAD)
        return has_memory and not self._read("cmdline")

    def _read(self, name: str) -> str:
        try:
            return Path(f"/proc/{self.pid}/{name}").read_bytes().decode(errors="replace")
        except OSError:
            return ""


def find(pid: int) -> Process | None:
    """None for a zombie too, once its last thread has given back its memory and its sockets."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            head, _, tail = file.read(4096).rpartition(b")")
    except OSError:
        return None
    fields = tail.split()
    if not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1):
        return None
    name = head.partition(b"(")[2].decode(errors="replace")
    parent, session, flags = int(fields[1]), int(fields[3]), int(fields[6])
    return Process(pid, int(fields[19]), name, parent, session, flags, fields[0] == b"S")


def processes() -> list[Process]:
    found = (find(int(name)) for name in os.listdir("/proc") if name.isdigit())
    return [process for process in found if process]


def with_descendants(roots: Iterable[Process], among: Iterable[Process]) -> set[Process]:
    family, others = set(roots), set(among)
    while True:
        pids = {process.pid for process in family}
        children = {process for process in others - family if process.parent in pids}
        if not children:
            return family
        family |= children


@cache
def boot_id() -> str:
    path = Path("/proc/sys/kernel/random/boot_id")
    return path.read_text().strip() if path.exists() else ""


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
