"""A server that the user's own commands stop and start: Compose, a launcher, a script.

`start` may stay in the foreground or return at once, long before there is a port or even a
container. So a start counts as running until it has failed, or until a server that was seen has
gone. Looking adds to the start's facts, and changes nothing else.
"""

from __future__ import annotations

import contextlib
import os
import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from .. import docker, procfs, shell
from ..errors import AgentError
from ..messages import CommandResult, ServiceStatus
from ..procfs import Process
from ..settings import CommandSettings, Launch
from . import logs, memory
from .base import Service
from .inside_container import BootPolicy, ContainerProcesses, container_output, file_in_container
from .jobs import COMMAND, Start, as_really_run
from .launcher import Launcher
from .logs import LogFile, Mark
from .ports import Listener, Port
from .server_processes import examined, is_vllm, may_be_server
from .stopping import terminate, wait_until
from .weights import missing_weights

# By the environment, so that `ps` shows no secret and `pkill -f` doesn't find its own shell.
_RUN = f'eval "unset {COMMAND}; ${COMMAND}"'
_STOP_ALLOWANCE = 300
_STATUS_TIMEOUT = 60
_LOG_TIMEOUT = 120
_QUICK_RETURN = 0.5
IDLE_PATIENCE = 60
"""Seconds for which a start that has returned may show no sign of a server."""
STATUS_PATIENCE = 10
"""Seconds before the user's `status` is believed."""


class CommandService(Service):
    def __init__(self, settings: CommandSettings, launch: Launch, folder: Path) -> None:
        self._settings, self._launch, self._folder = settings, launch, folder
        self._cwd = os.path.expanduser(settings.cwd) if settings.cwd else None
        self._port = Port(launch)
        self._launcher = Launcher(settings, launch, folder)

    def check(self) -> None:
        settings = self._settings
        if self._cwd and not os.path.isdir(self._cwd):
            raise AgentError(f"the service's cwd, {self._cwd}, is not a folder")
        if not settings.start and self._launch.listens:
            raise AgentError("vllm_service has no `start`; only a worker that its head starts may")
        if not settings.start and not settings.container and not settings.status:
            raise AgentError("a worker without `start` needs `container` or `status`")
        if not settings.stop and not settings.container and not self._is_ours_to_stop():
            raise AgentError("sparkctl did not start this server, so vllm_service needs a `stop`")
        for name in ("start", "stop", "status", "log_command"):
            command = getattr(settings, name)
            if command and (error := shell.syntax_error(command)):
                raise AgentError(f"vllm_service's `{name}` is not valid shell: {error}")
        if settings.start:  # A worker without one gets its arguments from its head.
            self._launcher.line.check_takes(self._launch)
        memory.check_room(settings)

    def start_files(self) -> list[Path]:
        return self._launcher.line.files()

    def restart_obstacles(self) -> list[str]:
        container = self._container()
        server = (
            ContainerProcesses.of(container).everyone if container else self._server_processes()
        )
        found = [*self._launcher.line.obstacles(), *missing_weights(server)]
        if container and self._settings.image:
            found += docker.image_obstacles(container, self._launcher.line.texts())
        return found

    def running_settings(self) -> CommandSettings | None:
        running = self._launcher.job.running_line()
        if running is None or not self._settings.start:
            return None
        real = as_really_run(self._launcher.line, self._settings.env, running)
        return replace(self._settings, start=real.text, cwd=real.cwd, env=dict(real.env))

    def keep_down(self) -> None:
        if self._settings.container:
            BootPolicy(self._settings.container, self._folder).suspend()

    def allow_at_boot(self) -> None:
        if self._settings.container:
            BootPolicy(self._settings.container, self._folder).resume()

    def status(self) -> ServiceStatus:
        if self._settings.container:
            return self._status_in_container(self._settings.container)
        status, start = self._status_on_host(), self._launcher.current()
        return examined(status, start.members, self._port) if start else status

    def stop(self) -> None:
        container = self._container()
        had_container = container is not None and container.is_up
        server = set() if self._settings.container else self._server_processes()
        timeout = self._settings.stop_timeout
        said = self._run(self._settings.stop or "true", timeout + _STOP_ALLOWANCE)
        if self._settings.container:
            self._stop_container()
        self._launcher.end(had_container)
        if self._settings.container:
            self._stop_container()  # A launcher that was cut short may just have made one.
        else:
            self._finish_on_host(server, said)

    def start(self) -> None:
        if self.status().running:
            return
        container = self._container()
        if container and container.is_up and not self._settings.start:
            # A worker whose head went first: the container is the new one, and still being set up.
            self._launcher.begin(Mark(), since=container.started_at - 1)
            return
        if container and container.is_up:
            self.stop()  # Launchers skip their mods, or everything, for a container that is up.
        self._launcher.end(had_container=False)
        self._port.require_free()
        memory.make_room(self._settings, self._folder)
        self._launcher.begin(self._mark(), since=time.time())
        if not self._settings.container and (start := self._launcher.current()):
            examined(ServiceStatus(True, start.id), start.members, self._port)
            # A server that dies at once must be seen first, or it would seem to be loading.
            wait_until(lambda: self._has_shown_a_server(start), _QUICK_RETURN)

    def search_log(self, patterns: Sequence[str], limit: int) -> dict[str, list[str]]:
        return logs.search(self._log(None), patterns, limit)

    def log_tail(self, lines: int) -> list[str]:
        return logs.tail(self._log(lines), lines)

    # Whether it runs

    def _left_a_server(self, start: Start) -> bool:
        """Whether `start` has returned, and left what looks like vLLM in the background."""
        members = start.members() if start.exit_code() == 0 else set()
        found = any(map(may_be_server, members))
        if found:
            self._launcher.facts.add("server")
        return found

    def _status_on_host(self) -> ServiceStatus:
        facts, start = self._launcher.facts, self._launcher.current()
        said, listeners = self._ask_status(), self._port.listeners()
        serving = bool(listeners) if said is None else said
        socket = min(listeners, key=lambda each: each.inode, default=None)
        if start and serving:
            facts.add("server")
        if start and socket:
            facts.add("socket", socket.file)
            if not start.is_leader_alive() and facts.get("socket") != socket.file:
                start = None  # Somebody has restarted it since.
        if start and (serving or self._is_loading(start, told=said is not None)):
            return ServiceStatus(True, start.id, start.leader.started_at(), detail="running")
        if serving:
            start_id = f"{socket.file}@{procfs.boot_id()}" if socket else None
            started_at = _held_since(socket) if socket else None
            return ServiceStatus(True, start_id, started_at, detail="started by somebody else")
        start_id, foreign = start.id if start else None, self._port.foreign()
        return ServiceStatus(False, start_id, foreign=foreign, detail=self._launcher.ending())

    def _is_loading(self, start: Start, told: bool) -> bool:
        if start.is_leader_alive() or self._left_a_server(start):
            return True
        if start.exit_code() != 0 or self._launcher.facts.has("server"):
            return False
        if not self._settings.start:
            return True  # The head takes its time, and is watched itself.
        age = time.time() - start.leader.started_at()
        if told:
            return age < STATUS_PATIENCE
        return age < IDLE_PATIENCE or _may_load_elsewhere(start)

    def _status_in_container(self, name: str) -> ServiceStatus:
        # In this order, a container that has just appeared or gone is never judged by a launch
        # that had not yet ended when we looked.
        start, container = self._launcher.current(), docker.find(name)
        if container is None or not container.is_up:
            return self._status_without_container(start, container)
        processes = ContainerProcesses.of(container)
        if start:
            self._launcher.facts.add("container")
            if any(map(is_vllm, processes.everyone)):
                self._launcher.facts.add("server")
        running = container.state == "running" and self._serves(processes, start)
        idle = container.state == "running" and not running
        status = ServiceStatus(
            running,
            start_id=start.id if start else container.run_id,
            started_at=processes.started_at(),
            restarts=container.restarts,
            foreign=processes.foreign(self._port),
            detail=container.describe() + (f", but {self._launcher.ending()}" if idle else ""),
        )
        return examined(status, lambda: ContainerProcesses.of(container).everyone, self._port)

    def _serves(self, processes: ContainerProcesses, start: Start | None) -> bool:
        said = self._ask_status()
        if processes.serve(not self._launch.listens) if said is None else said:
            return True
        if start is None or start.exit_code() or self._launcher.facts.has("server"):
            return False
        young = time.time() - processes.container.started_at < IDLE_PATIENCE
        return young or not self._settings.start or bool(start.members())

    def _status_without_container(
        self, start: Start | None, container: docker.Container | None
    ) -> ServiceStatus:
        if start and not start.exit_code():
            detail = "starting" if self._settings.start else "waiting for the head to start it"
            return ServiceStatus(True, start.id, start.leader.started_at(), detail=detail)
        latest = self._launcher.job.latest()
        found = container.describe() if container else f"no container {self._settings.container}"
        return ServiceStatus(
            False,
            start_id=latest.id if latest else None,
            restarts=container.restarts if container else 0,
            foreign=self._port.foreign(),
            detail=f"{found}; {self._launcher.ending()}",
        )

    def _has_shown_a_server(self, start: Start) -> bool:
        if start.exit_code() == 0 and self._ask_status():
            self._launcher.facts.add("server")
            return True
        return self._left_a_server(start)

    # The user's commands, and stopping

    def _container(self) -> docker.Container | None:
        return docker.find(self._settings.container) if self._settings.container else None

    def _run(self, command: str, timeout: float) -> CommandResult:
        return shell.run_shell(_RUN, timeout, self._environment(command))

    def _environment(self, command: str) -> dict[str, str]:
        enter = f"cd -- {shlex.quote(self._cwd)} || exit\n" if self._cwd else ""
        return {**self._launcher.variables, COMMAND: enter + command}

    def _ask_status(self) -> bool | None:
        if not self._settings.status:
            return None
        said = self._run(self._settings.status, _STATUS_TIMEOUT)
        if said.exit_code in (None, 126, 127):
            raise AgentError(f"vllm_service's `status` gave no answer: {said.output[-300:]}")
        return said.exit_code == 0

    def _is_ours_to_stop(self) -> bool:
        start = self._launcher.current()
        return not self._port.listeners() or bool(start and self._port.is_held_by(start.members()))

    def _server_processes(self) -> set[Process]:
        parents = [process for socket in self._port.listeners() for process in socket.holders()]
        return procfs.with_descendants(parents, procfs.processes()) if parents else set()

    def _stop_container(self) -> None:
        """What `stop` left running, a restart loop included; then wait for `--rm` to finish."""
        container = self._container()
        if container and container.is_up:
            ContainerProcesses.of(container).stop(self._settings.stop_timeout)
        if container and container.throwaway and container.state != "created":
            wait_until(lambda: docker.find(container.name) is None, docker.TIMEOUT)

    def _finish_on_host(self, server: set[Process], said: CommandResult) -> None:
        """`stop` is judged by its effect: many such commands fail when nothing was running."""
        timeout = self._settings.stop_timeout

        def has_stopped() -> bool:
            answer = self._ask_status()
            return not self._port.listeners() if answer is None else not answer

        if not wait_until(has_stopped, timeout):
            ended = "timed out" if said.exit_code is None else f"exited with code {said.exit_code}"
            raise AgentError(f"the server still runs after `stop` {ended}: {said.output[-400:]}")
        if wait_until(lambda: not self._port.listeners(), timeout):
            # vLLM's engine outlives a parent that was killed, and keeps its memory.
            terminate(lambda: [process for process in server if process.is_alive()], timeout)

    # Its log

    def _mark(self) -> Mark:
        with contextlib.suppress(AgentError, OSError):  # There may be no log before a start.
            if self._settings.log_file:
                return LogFile(self._log_path(self._settings.log_file)).mark()
            if self._settings.log_command or self._settings.container_log:
                return logs.mark_of(self._whole_log(self._container()))
        return Mark()

    def _log(self, lines: int | None) -> Iterator[bytes]:
        container, status = self._container(), self.status()
        latest, mark = self._launcher.job.latest(), self._launcher.facts.mark()
        ours = latest is not None and (not status.running or status.start_id == latest.id)
        if ours:
            yield from self._launcher.job.output()
        if self._settings.container and not (container and self._settings.log_command):
            yield from self._container_output(container, lines)
        if self._settings.log_file:
            yield from LogFile(self._log_path(self._settings.log_file), mark).chunks()
        yield from logs.after_mark(mark, lambda: self._whole_log(container))

    def _container_output(
        self, container: docker.Container | None, lines: int | None
    ) -> Iterator[bytes]:
        began = self._launcher.facts.began()
        if container and (container.is_up or container.started_at >= began):
            try:
                yield from container_output(container, began, lines)
            except AgentError:
                if self._container():
                    raise
            else:
                return
        yield from self._launcher.saved_log()

    def _whole_log(self, container: docker.Container | None) -> Iterator[bytes]:
        if self._settings.log_command:
            env = self._environment(self._settings.log_command)
            yield from shell.stream(["/bin/sh", "-c", f"{_RUN}; true"], _LOG_TIMEOUT, env)
        elif container and self._settings.container_log:
            yield from file_in_container(container, self._settings.container_log)

    def _log_path(self, name: str) -> Path:
        return Path(self._cwd or "", os.path.expanduser(name))


def _may_load_elsewhere(start: Start) -> bool:
    """tmux, systemd and Docker run the server for `start`, and not as its child."""
    if procfs.find(1) is None:
        return True  # Other users' processes are hidden.
    later = (each for each in procfs.processes() if each.start_ticks >= start.leader.start_ticks)
    return any(each.pid != os.getpid() and may_be_server(each) for each in later)


def _held_since(socket: Listener) -> float | None:
    return min((process.started_at() for process in socket.holders()), default=None)
