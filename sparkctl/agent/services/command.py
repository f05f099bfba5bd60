"""A server that the user's own commands stop and start: Compose, a launcher, a script."""

from __future__ import annotations

import contextlib
import os
import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from .. import docker, shell
from ..errors import AgentError
from ..messages import CommandResult, ServiceStatus
from ..settings import CommandSettings, Launch
from . import log_sources, logs, memory, procfs
from .base import Service
from .command_status import Observer
from .job import as_really_run
from .launcher import Launcher
from .logfile import LogFile, Mark
from .occupants import Occupants
from .ports import Port
from .procfs import Process
from .starts import Start
from .stopping import terminate, wait_until
from .weights import missing_weights

# By the environment, so that `ps` shows no secret and `pkill -f` doesn't find its own shell.
_RUN = 'eval "unset SPARKCTL_COMMAND; $SPARKCTL_COMMAND"'
_STOP_ALLOWANCE = 300
_STATUS_TIMEOUT = 60
_LOG_TIMEOUT = 120
_QUICK_RETURN = 0.5


class CommandService(Service):
    def __init__(self, settings: CommandSettings, launch: Launch, folder: Path) -> None:
        self._settings, self._launch, self._folder = settings, launch, folder
        self._cwd = os.path.expanduser(settings.cwd) if settings.cwd else None
        self._port = Port(launch)
        self._launcher = Launcher(settings, launch, folder)
        self._observer = Observer(
            settings, self._launcher, self._port, not launch.listens, self._ask_status
        )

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
        server = Occupants.of(container).everyone if container else self._server_processes()
        return [*self._launcher.line.obstacles(), *missing_weights(server)]

    def running_settings(self) -> CommandSettings | None:
        running = self._launcher.job.running_line()
        if running is None or not self._settings.start:
            return None
        real = as_really_run(self._launcher.line, self._settings.env, running)
        return replace(self._settings, start=real.text, cwd=real.cwd, env=dict(real.env))

    def status(self) -> ServiceStatus:
        return self._observer.status()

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
            # A server that dies at once must be seen first, or it would seem to be loading.
            wait_until(lambda: self._has_shown_a_server(start), _QUICK_RETURN)

    def search_log(self, patterns: Sequence[str], limit: int) -> dict[str, list[str]]:
        return logs.search(self._log(None), patterns, limit)

    def log_tail(self, lines: int) -> list[str]:
        return logs.tail(self._log(lines), lines)

    def _has_shown_a_server(self, start: Start) -> bool:
        if start.exit_code() == 0 and self._ask_status():
            self._launcher.notes.add("server")
            return True
        return self._observer.left_a_server(start)

    def _container(self) -> docker.Container | None:
        return docker.find(self._settings.container) if self._settings.container else None

    def _run(self, command: str, timeout: float) -> CommandResult:
        return shell.run_shell(_RUN, timeout, self._environment(command))

    def _environment(self, command: str) -> dict[str, str]:
        enter = f"cd -- {shlex.quote(self._cwd)} || exit\n" if self._cwd else ""
        return {**self._launcher.variables, "SPARKCTL_COMMAND": enter + command}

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
            Occupants.of(container).stop(self._settings.stop_timeout)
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

    def _mark(self) -> Mark:
        with contextlib.suppress(AgentError, OSError):  # There may be no log before a start.
            if self._settings.log_file:
                return LogFile(self._log_path(self._settings.log_file)).mark()
            if self._settings.log_command or self._settings.container_log:
                return log_sources.mark_of(self._whole_log(self._container()))
        return Mark()

    def _log(self, lines: int | None) -> Iterator[bytes]:
        container, status = self._container(), self.status()
        latest, mark = self._launcher.job.latest(), self._launcher.notes.mark()
        ours = latest is not None and (not status.running or status.start_id == latest.id)
        if ours:
            yield from self._launcher.job.output()
        if self._settings.container and not (container and self._settings.log_command):
            yield from self._container_output(container, lines)
        if self._settings.log_file:
            yield from LogFile(self._log_path(self._settings.log_file), mark).chunks()
        yield from log_sources.since(mark, self._whole_log(container))

    def _container_output(
        self, container: docker.Container | None, lines: int | None
    ) -> Iterator[bytes]:
        began = self._launcher.notes.began()
        if container and (container.is_up or container.started_at >= began):
            try:
                yield from log_sources.output(container, began, lines)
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
            yield from log_sources.file_inside(container, self._settings.container_log)

    def _log_path(self, name: str) -> Path:
        return Path(self._cwd or "", os.path.expanduser(name))
