"""A server that sparkctl starts itself, detached, from a line of shell."""

import os
import signal
from collections.abc import Sequence
from pathlib import Path

from ..errors import AgentError
from ..messages import ServiceStatus
from ..settings import Launch, ProcessSettings
from . import memory, procfs
from .base import Service
from .job import Job
from .logfile import LogFile
from .occupants import is_helper
from .ports import Port
from .starts import Start
from .stopping import terminate, wait_until

_SECOND_LOOK = 0.1
"""Seconds. One look can miss a process that is in the middle of a fork or an exec."""


class ProcessService(Service):
    def __init__(self, settings: ProcessSettings, launch: Launch, folder: Path) -> None:
        self._settings = settings
        self._launch = launch
        self._port = Port(launch)
        self._folder = folder
        self._job = Job(folder)

    def check(self) -> None:
        cwd = os.path.expanduser(self._settings.cwd or "")
        if cwd and not os.path.isdir(cwd):
            raise AgentError(f"the service's cwd, {cwd}, is not a folder")
        memory.check_room(self._settings)

    def status(self) -> ServiceStatus:
        start = self._job.latest()
        if start is None:
            detail = "sparkctl has not started it"
            return ServiceStatus(False, foreign=self._port.foreign(), detail=detail)
        running = self._is_running(start)
        return ServiceStatus(
            running,
            start_id=start.id,
            started_at=start.leader.started_at() if start.is_of_this_boot() else None,
            foreign=self._port.foreign(start.members),
            detail=f"process group {start.leader.pid}" if running else _ending(start),
        )

    def stop(self) -> None:
        if start := self._job.latest():
            terminate(start.members, self._settings.stop_timeout)

    def start(self) -> None:
        settings, previous = self._settings, self._job.latest()
        if previous and self._is_running(previous):
            return
        self.stop()  # An engine may have outlived its parent.
        self._port.require_free()
        memory.make_room(settings, self._folder)
        self._job.start(settings.command, settings.cwd, settings.env, self._launch.vllm_python)

    def search_log(self, patterns: Sequence[str], limit: int) -> dict[str, list[str]]:
        if start := self._job.latest():
            return LogFile(start.log).search(patterns, limit)
        return {pattern: [] for pattern in patterns}

    def log_tail(self, lines: int) -> list[str]:
        start = self._job.latest()
        return LogFile(start.log).tail(lines) if start else []

    def _is_running(self, start: Start) -> bool:
        if start.is_led():
            return True
        if start.exit_code() == 0 and start.is_of_this_boot():
            # A script that puts the server in the background ends well, and leaves it loading.
            return wait_until(lambda: self._servers(start), _SECOND_LOOK)
        return self._port.is_held_by(self._servers(start))

    def _servers(self, start: Start) -> list[procfs.Process]:
        """Not the helpers that outlive a dead server. On a worker, though, Ray is all there is."""
        is_worker = not self._launch.listens
        return [p for p in start.members() if not is_helper(p) or (is_worker and _is_ray(p))]


def _is_ray(process: procfs.Process) -> bool:
    return "-packages/ray/" in process.argv()[0]


def _ending(start: Start) -> str:
    if not start.is_of_this_boot():
        return "not started since the host rebooted"
    code = start.exit_code()
    if code is None:
        return "stopped"
    if code - 128 in set(signal.Signals):
        return f"killed by {signal.Signals(code - 128).name}"
    return f"exited with code {code}"
