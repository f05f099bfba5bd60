"""Whether a server runs that the user's own commands start.

`start` may stay in the foreground or return at once, long before there is a port or even a
container. So a start counts as running until it has failed, or until a server that was seen has
gone. Looking adds to the start's notes, and changes nothing else.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import dataclass

from .. import docker
from ..messages import ServiceStatus
from ..settings import CommandSettings
from . import procfs
from .launcher import Launcher
from .occupants import Occupants, is_helper, is_vllm
from .ports import Listener, Port
from .starts import Start

IDLE_PATIENCE = 60
"""Seconds for which a start that has returned may show no sign of a server."""
STATUS_PATIENCE = 10
"""Seconds before the user's `status` is believed."""


@dataclass(frozen=True)
class Observer:
    settings: CommandSettings
    launcher: Launcher
    port: Port
    headless: bool
    ask_status: Callable[[], bool | None]
    """What the user's `status` says, if there is one."""

    def status(self) -> ServiceStatus:
        if self.settings.container:
            return self._of_container(self.settings.container)
        return self._of_host()

    def left_a_server(self, start: Start) -> bool:
        """Whether `start` has returned, and left what looks like vLLM in the background."""
        members = start.members() if start.exit_code() == 0 else set()
        found = any(map(_may_be_server, members))
        if found:
            self.launcher.notes.add("server")
        return found

    def _of_host(self) -> ServiceStatus:
        notes, start = self.launcher.notes, self.launcher.current()
        said, listeners = self.ask_status(), self.port.listeners()
        serving = bool(listeners) if said is None else said
        socket = min(listeners, key=lambda each: each.inode, default=None)
        if start and serving:
            notes.add("server")
        if start and socket:
            notes.add("socket", socket.file)
            if not start.is_led() and notes.get("socket") != socket.file:
                start = None  # Somebody has restarted it since.
        if start and (serving or self._is_loading(start, told=said is not None)):
            return ServiceStatus(True, start.id, start.leader.started_at(), detail="running")
        if serving:
            start_id = f"{socket.file}@{procfs.boot_id()}" if socket else None
            started_at = _held_since(socket) if socket else None
            return ServiceStatus(True, start_id, started_at, detail="started by somebody else")
        start_id, foreign = start.id if start else None, self.port.foreign()
        return ServiceStatus(False, start_id, foreign=foreign, detail=self.launcher.ending())

    def _is_loading(self, start: Start, told: bool) -> bool:
        if start.is_led() or self.left_a_server(start):
            return True
        if start.exit_code() != 0 or self.launcher.notes.has("server"):
            return False
        if not self.settings.start:
            return True  # The head takes its time, and is watched itself.
        age = time.time() - start.leader.started_at()
        if told:
            return age < STATUS_PATIENCE
        return age < IDLE_PATIENCE or _may_load_elsewhere(start)

    def _of_container(self, name: str) -> ServiceStatus:
        # In this order, a container that has just appeared or gone is never judged by a launch
        # that had not yet ended when we looked.
        start, container = self.launcher.current(), docker.find(name)
        if container is None or not container.is_up:
            return self._without_container(start, container)
        occupants = Occupants.of(container)
        if start:
            self.launcher.notes.add("container")
            if any(map(is_vllm, occupants.everyone)):
                self.launcher.notes.add("server")
        running = container.state == "running" and self._serves(occupants, start)
        idle = container.state == "running" and not running
        return ServiceStatus(
            running,
            start_id=start.id if start else container.run_id,
            started_at=container.started_at,
            restarts=container.restarts,
            foreign=occupants.foreign(self.port),
            detail=container.describe() + (f", but {self.launcher.ending()}" if idle else ""),
        )

    def _serves(self, occupants: Occupants, start: Start | None) -> bool:
        said = self.ask_status()
        if occupants.serve(self.headless) if said is None else said:
            return True
        if start is None or start.exit_code() or self.launcher.notes.has("server"):
            return False
        young = time.time() - occupants.container.started_at < IDLE_PATIENCE
        return young or not self.settings.start or bool(start.members())

    def _without_container(
        self, start: Start | None, container: docker.Container | None
    ) -> ServiceStatus:
        if start and not start.exit_code():
            detail = "starting" if self.settings.start else "waiting for the head to start it"
            return ServiceStatus(True, start.id, start.leader.started_at(), detail=detail)
        latest = self.launcher.job.latest()
        found = container.describe() if container else f"no container {self.settings.container}"
        return ServiceStatus(
            False,
            start_id=latest.id if latest else None,
            restarts=container.restarts if container else 0,
            foreign=self.port.foreign(),
            detail=f"{found}; {self.launcher.ending()}",
        )


def _may_be_server(process: procfs.Process) -> bool:
    return is_vllm(process) or ("python" in process.name and not is_helper(process))


def _may_load_elsewhere(start: Start) -> bool:
    """tmux, systemd and Docker run the server for `start`, and not as its child."""
    if procfs.find(1) is None:
        return True  # Other users' processes are hidden.
    later = (each for each in procfs.processes() if each.start_ticks >= start.leader.start_ticks)
    return any(each.pid != os.getpid() and _may_be_server(each) for each in later)


def _held_since(socket: Listener) -> float | None:
    return min((process.started_at() for process in socket.holders()), default=None)
