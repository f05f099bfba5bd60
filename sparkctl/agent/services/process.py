"""A server that sparkctl starts as a detached process: by the user's line, or by its own."""

import os
import shlex
import shutil
import signal
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Generic, TypeVar

from .. import procfs
from ..errors import AgentError
from ..messages import ServiceStatus
from ..settings import Launch, ManagedSettings, ProcessSettings, RestartSettings
from . import logind, memory
from .base import Service
from .jobs import Job, Start, as_really_run, environment
from .ports import Port
from .server_processes import examined, is_helper
from .start_line import StartLine, files_variable, with_arguments
from .stopping import terminate, wait_until
from .weights import missing_weights

_VLLM_MODULE = "vllm.entrypoints.cli.main"
_SECOND_LOOK = 0.1
"""Seconds. One look can miss a process that is in the middle of a fork or an exec."""

Settings = TypeVar("Settings", bound=RestartSettings)


class DetachedProcess(Service, Generic[Settings]):
    """Both kinds keep the same records, so that either can stop what the other started."""

    def __init__(self, settings: Settings, launch: Launch, folder: Path) -> None:
        self._settings = settings
        self._launch = launch
        self._port = Port(launch)
        self._folder = folder
        self._job = Job(folder)

    @abstractmethod
    def _line(self) -> StartLine: ...

    def check(self) -> None:
        memory.check_room(self._settings)
        if logind.kills_at_logout():
            raise AgentError(
                "logind would end the server as soon as sparkctl logs out. Add this user to "
                "KillExcludeUsers in /etc/systemd/logind.conf, and restart systemd-logind."
            )

    def restart_obstacles(self) -> list[str]:
        start = self._job.latest()
        return [*self._line().obstacles(), *missing_weights(start.members() if start else ())]

    def take_over(self, pid: int) -> None:
        if not (server := procfs.find(pid)):
            raise AgentError(f"the server, pid {pid}, has ended")
        self._job.take_over(server)

    def status(self) -> ServiceStatus:
        start = self._job.latest()
        if start is None:
            detail = "sparkctl has not started it"
            return ServiceStatus(False, foreign=self._port.foreign(), detail=detail)
        running = self._is_running(start)
        status = ServiceStatus(
            running,
            start_id=start.id,
            started_at=start.leader.started_at() if start.is_of_this_boot() else None,
            foreign=self._port.foreign(start.members),
            detail=f"process group {start.leader.pid}" if running else _ending(start),
        )
        return examined(status, start.members, self._port)

    def stop(self) -> None:
        if start := self._job.latest():
            terminate(start.members, self._settings.stop_timeout)

    def start(self) -> None:
        previous = self._job.latest()
        if previous and self._is_running(previous):
            return
        self.stop()  # An engine may have outlived its parent.
        self._port.require_free()
        memory.make_room(self._settings, self._folder)
        line = self._line()
        self._job.start(replace(line, text=with_arguments(line.text, self._launch)))
        if start := self._job.latest():  # A loop's first turn may be over before anybody asks.
            examined(ServiceStatus(True, start.id), start.members, self._port)

    def search_log(self, patterns: Sequence[str], limit: int) -> dict[str, list[str]]:
        if start := self._job.latest():
            return start.log().search(patterns, limit)
        return {pattern: [] for pattern in patterns}

    def log_tail(self, lines: int) -> list[str]:
        start = self._job.latest()
        return start.log().tail(lines) if start else []

    def _is_running(self, start: Start) -> bool:
        if start.is_leader_alive():
            return True
        if start.exit_code() == 0 and start.is_of_this_boot():
            # A script that puts the server in the background ends well, and leaves it loading.
            return wait_until(lambda: self._servers(start), _SECOND_LOOK)
        return self._port.is_held_by(self._servers(start))

    def _servers(self, start: Start) -> list[procfs.Process]:
        """Not the helpers that outlive a dead server. On a worker, though, Ray is all there is."""
        is_worker = not self._launch.listens
        return [p for p in start.members() if not is_helper(p) or (is_worker and _is_ray(p))]


class ProcessService(DetachedProcess[ProcessSettings]):
    def check(self) -> None:
        cwd = os.path.expanduser(self._settings.cwd or "")
        if cwd and not os.path.isdir(cwd):
            raise AgentError(f"the service's cwd, {cwd}, is not a folder")
        self._line().check_takes(self._launch)
        super().check()

    def start_files(self) -> list[Path]:
        return self._line().files()

    def running_settings(self) -> ProcessSettings | None:
        if running := self._job.running_line():
            real = as_really_run(self._line(), self._settings.env, running)
            return replace(self._settings, command=real.text, cwd=real.cwd, env=dict(real.env))
        return None

    def _line(self) -> StartLine:
        added = self._settings.env | files_variable(self._launch, self._folder)
        env = environment(added, self._launch.vllm_python)
        return StartLine(self._settings.command, self._settings.cwd, env)


class ManagedProcess(DetachedProcess[ManagedSettings]):
    def _line(self) -> StartLine:
        python = os.path.expanduser(self._launch.vllm_python)
        python = os.path.abspath(shutil.which(python) or python)
        script = os.path.join(os.path.dirname(python), "vllm")
        vllm = [script] if os.access(script, os.X_OK) else [python, "-m", _VLLM_MODULE]
        env = environment(self._settings.env | files_variable(self._launch, self._folder), python)
        if "VLLM_CACHE_ROOT" in env:
            env["VLLM_CACHE_ROOT"] = os.path.expanduser(env["VLLM_CACHE_ROOT"])
        # Never the login folder, where `python -m` could find a checkout of vLLM.
        cwd = self._launch.files_folder(self._folder) if self._launch.files else self._folder
        return StartLine(f'exec {shlex.join(vllm)} serve "$@"', str(cwd), env)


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
