"""A container's processes and logs, as the host sees them.

Launchers keep a container alive with `sleep infinity` and run vLLM beside it, so a running
container does not mean a running server. Any process that is not known to be idle counts as the
server: a slow rollback is better than a false one.
"""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .. import docker, durable, procfs
from ..procfs import Process
from .ports import Port
from .server_processes import is_helper, is_idle, is_vllm
from .stopping import KILL_TIMEOUT, wait_until

_EARLY_LINES = 5
"""Seconds. Older engines take a container's start time after it has begun to write."""


@dataclass(frozen=True)
class ContainerProcesses:
    container: docker.Container
    first: Process | None
    """None when the host may not see into the container."""
    everyone: frozenset[Process]

    @classmethod
    def of(cls, container: docker.Container) -> ContainerProcesses:
        first = procfs.find(container.pid) if container.pid else None
        later = [p for p in procfs.processes() if first and p.start_ticks >= first.start_ticks]
        inside = frozenset(p for p in later if any(container.id in group for group in p.cgroups()))
        return cls(container, first if first in inside else None, inside)

    def started_at(self) -> float | None:
        """Older engines note the time once the start has returned, which can be seconds late."""
        return self.first.started_at() if self.first else self.container.started_at or None

    def serve(self, headless: bool) -> bool:
        """On a headless rank the helpers are the server."""
        if self.first is None:
            return self.container.is_up
        return any(not is_idle(p) and (headless or not is_helper(p)) for p in self.everyone)

    def started_by_exec(self) -> ContainerProcesses:
        """Without the container's own daemons, for a server that is started by `docker exec`."""
        own = procfs.with_descendants(filter(None, [self.first]), self.everyone)
        guests = frozenset(p for p in self.everyone if p not in own or is_vllm(p))
        return ContainerProcesses(self.container, self.first, guests)

    def foreign(self, port: Port) -> str | None:
        # A published port is held by Docker's proxy, and Docker refuses to share it.
        if self.container.is_up and not (self.container.host_network and self.first):
            return None
        return port.foreign(lambda: ContainerProcesses.of(self.container).everyone)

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


@dataclass(frozen=True)
class BootPolicy:
    """Docker starts a container with `--restart always` at boot, even one that was stopped."""

    name: str
    folder: Path

    def suspend(self) -> None:
        container = docker.find(self.name)
        if container and container.restart_policy == "always":
            durable.write(self._record(container), b"")
            docker.set_restart_policy(container, "unless-stopped")

    def resume(self) -> None:
        if any(self.folder.glob("restart-always.*")) and (container := docker.find(self.name)):
            if self._record(container).exists():
                docker.set_restart_policy(container, "always")
            for record in self.folder.glob("restart-always.*"):
                durable.remove(record)

    def _record(self, container: docker.Container) -> Path:
        return self.folder / f"restart-always.{container.id[:12]}"


def pid_inside(process: Process) -> str | None:
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{process.pid}/status").read_bytes().splitlines():
            if line.startswith(b"NSpid:"):
                return line.split()[-1].decode()
    return None


def container_output(
    container: docker.Container, asked_at: float, lines: int | None
) -> Iterator[bytes]:
    """`asked_at` is when sparkctl last started it. With `lines`, the end is enough."""
    bounds = (container.started_at - _EARLY_LINES, container.finished_at, asked_at)
    since = max(bound for bound in bounds if bound <= container.started_at)
    if lines is not None and container.restarts:
        since = asked_at  # The cause of a restart loop is in the run before.
    return docker.log(container, max(since, 1), lines)


def file_in_container(container: docker.Container, path: str) -> Iterator[bytes]:
    """Nothing, until the server has made the file, or once the container is being removed."""
    with contextlib.suppress(docker.DockerError), docker.open_file(container, path) as found:
        while found and (chunk := found[1].read(io.DEFAULT_BUFFER_SIZE)):
            yield chunk
