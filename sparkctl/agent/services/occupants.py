"""The processes in a container, as the host sees them.

Launchers keep a container alive with `sleep infinity` and run vLLM beside it, so a running
container does not mean a running server. Any process that is not known to be idle counts as the
server: a slow rollback is better than a false one.
"""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

from .. import docker
from . import procfs
from .ports import Port
from .procfs import Process
from .stopping import KILL_TIMEOUT, wait_until

_VLLM = re.compile(r"\bvllm +serve\b|\bvllm\.entrypoints\b")
_IDLE = re.compile(
    r"""
      \bsleep\ (inf\w*|\d+d|\d{4,})$
    | \btail\ (.*\ )?-[fF]\b
    | (^|/|--\ )earlyoom\b
    | (^|/|--\ |\|\ )-?(ba|da|z)?sh(\ (-[il]+|--noprofile|--norc))*$  # sparkrun pipes into one
    | \ sparkctl-visit$
    """,
    re.VERBOSE,
)
# These outlive a crashed server, and serve nothing without it.
_HELPER = re.compile(r"^VLLM::|from multiprocessing\.|^ray::|\bray start\b|-packages/ray/")


def is_vllm(process: Process) -> bool:
    return bool(_VLLM.search(_title(process)))


def is_helper(process: Process) -> bool:
    return bool(_HELPER.search(_title(process)))


def is_idle(process: Process) -> bool:
    return not is_vllm(process) and bool(_IDLE.search(_title(process)))


@dataclass(frozen=True)
class Occupants:
    container: docker.Container
    first: Process | None
    """None when the host may not see into the container."""
    everyone: frozenset[Process]

    @classmethod
    def of(cls, container: docker.Container) -> Occupants:
        first = procfs.find(container.pid) if container.pid else None
        later = [p for p in procfs.processes() if first and p.start_ticks >= first.start_ticks]
        inside = frozenset(p for p in later if any(container.id in group for group in p.cgroups()))
        return cls(container, first if first in inside else None, inside)

    def serve(self, headless: bool) -> bool:
        """On a headless rank the helpers are the server."""
        if self.first is None:
            return self.container.is_up
        return any(not is_idle(p) and (headless or not is_helper(p)) for p in self.everyone)

    def visitors(self) -> Occupants:
        """Without the container's own daemons, for a server that is started by `docker exec`."""
        own = procfs.with_descendants(filter(None, [self.first]), self.everyone)
        guests = frozenset(p for p in self.everyone if p not in own or is_vllm(p))
        return Occupants(self.container, self.first, guests)

    def foreign(self, port: Port) -> str | None:
        # A published port is held by Docker's proxy, and Docker refuses to share it.
        if self.container.is_up and not (self.container.host_network and self.first):
            return None
        return port.foreign(lambda: Occupants.of(self.container).everyone)

    def stop(self, timeout: float) -> None:
        """`docker stop` signals only the first process, and `sleep` would sit out the timeout."""
        if timeout and self.first and is_idle(self.first):
            busy = [process for process in self.everyone if not is_idle(process)]
            self._terminate(busy)
            wait_until(lambda: not any(process.is_alive() for process in busy), timeout)
            timeout = 0
        docker.stop(self.container, timeout)
        wait_until(lambda: not any(process.is_alive() for process in self.everyone), KILL_TIMEOUT)

    def _terminate(self, processes: list[Process]) -> None:
        """From inside, since they are seldom this user's."""
        if pids := [pid for pid in map(pid_inside, processes) if pid]:
            kill = ["sh", "-c", 'kill -TERM "$@"', "sh", *pids]
            with contextlib.suppress(docker.DockerError):
                docker.execute(self.container, kill, user="0")


def pid_inside(process: Process) -> str | None:
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{process.pid}/status").read_bytes().splitlines():
            if line.startswith(b"NSpid:"):
                return line.split()[-1].decode()
    return None


def _title(process: Process) -> str:
    return " ".join(process.argv()).strip()
