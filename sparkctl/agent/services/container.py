"""A named Docker container that lives on, with vLLM as its own command or started by exec."""

import contextlib
import io
import os
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from .. import docker
from ..errors import AgentError
from ..messages import ServiceStatus
from ..settings import ContainerSettings, Launch
from . import logs, memory
from .base import Service
from .inside_container import (
    BootPolicy,
    ContainerProcesses,
    container_output,
    file_in_container,
    pid_inside,
)
from .jobs import StartFacts
from .logs import Mark
from .ports import Port
from .server_processes import examined, is_idle
from .start_line import FILES_VARIABLE, StartLine, refuse_play_keys, with_arguments
from .weights import missing_weights

# The command comes by the environment, which `ps` doesn't show. Its output joins the container's.
_EXEC = """\
exec >>"$1" 2>&1
PATH="${2:+$2:}$PATH"
set --
eval "unset SPARKCTL_COMMAND; $SPARKCTL_COMMAND"
echo "[sparkctl] the server exited with code $?"
"""


class ContainerService(Service):
    def __init__(self, settings: ContainerSettings, launch: Launch, folder: Path) -> None:
        self._settings, self._launch, self._folder = settings, launch, folder
        self._port = Port(launch)
        self._facts = StartFacts(folder)

    def check(self) -> None:
        container = docker.require(self._settings.name)
        first = ContainerProcesses.of(container).first
        if first and is_idle(first) and not self._settings.command:
            raise AgentError(
                f"container {container.name} only idles by itself, so a restart would not bring "
                "vLLM back. Set `command` to the line that you run with `docker exec`"
            )
        if self._settings.command:
            StartLine(self._settings.command).check_takes(self._launch)
        else:
            refuse_play_keys(self._launch, f"container {container.name} runs its own command")
        memory.check_room(self._settings)

    def restart_obstacles(self) -> list[str]:
        container = docker.find(self._settings.name)
        if container is None:
            return []
        server = ContainerProcesses.of(container).everyone
        return [*missing_weights(server), *docker.mount_obstacles(container)]

    def keep_down(self) -> None:
        BootPolicy(self._settings.name, self._folder).suspend()

    def allow_at_boot(self) -> None:
        BootPolicy(self._settings.name, self._folder).resume()

    def status(self) -> ServiceStatus:
        container = docker.find(self._settings.name)
        if container is None:
            detail = f"there is no container {self._settings.name}"
            return ServiceStatus(False, foreign=self._port.foreign(), detail=detail)
        processes = ContainerProcesses.of(container)
        running = self._serves(processes)
        detail = container.describe()
        if container.state == "running" and not running:
            advice = "" if self._settings.command else ". If you start it by exec, set `command`"
            detail += f", but no server runs in it{advice}"
        status = ServiceStatus(
            running,
            start_id=container.run_id if container.started_at else None,
            started_at=processes.started_at(),
            restarts=container.restarts,
            foreign=processes.foreign(self._port),
            detail=detail,
        )
        return examined(status, lambda: ContainerProcesses.of(container).everyone, self._port)

    def stop(self) -> None:
        container = docker.find(self._settings.name)
        if container and container.is_up:
            ContainerProcesses.of(container).stop(self._settings.stop_timeout)

    def start(self) -> None:
        container = docker.require(self._settings.name)
        if container.is_up:
            if self._serves(ContainerProcesses.of(container)):
                return
            self.stop()  # An engine may have outlived its parent.
        self._port.require_free()
        memory.make_room(self._settings, self._folder)
        self._facts.begin(self._mark(container))
        docker.start(container)
        if self._settings.command:
            self._exec(self._settings.command)

    def search_log(self, patterns: Sequence[str], limit: int) -> dict[str, list[str]]:
        return logs.search(self._log(None), patterns, limit)

    def log_tail(self, lines: int) -> list[str]:
        return logs.tail(self._log(lines), lines)

    def _serves(self, processes: ContainerProcesses) -> bool:
        if processes.container.state != "running":
            return False
        if self._settings.command:
            return processes.started_by_exec().serve(headless=not self._launch.listens)
        return processes.serve(headless=True)  # Its own command may be Ray, so helpers count.

    def _exec(self, command: str) -> None:
        container = docker.require(self._settings.name)
        first = ContainerProcesses.of(container).first
        output = f"/proc/{(first and pid_inside(first)) or 1}/fd/1"
        script = ["sh", "-c", _EXEC, "sparkctl", output, os.path.dirname(self._launch.vllm_python)]
        env = {"SPARKCTL_COMMAND": with_arguments(command, self._launch), "PYTHONUNBUFFERED": "1"}
        if self._launch.files:
            env[FILES_VARIABLE] = self._copy_files_into(container)
        docker.execute(container, script, env)

    def _copy_files_into(self, container: docker.Container) -> str:
        """Returns their folder there."""
        folder = self._launch.files_folder(self._folder)
        name, archive = f"sparkctl-files-{folder.name}", io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
            tar.add(folder, name, filter=_readable_by_all)
        docker.put_archive(container, "/tmp", archive.getvalue())
        return f"/tmp/{name}"

    def _mark(self, container: docker.Container) -> Mark:
        with contextlib.suppress(AgentError, OSError):  # A full disk must not stop a start.
            if path := self._settings.container_log:
                return logs.mark_of(file_in_container(container, path))
        return Mark()

    def _log(self, lines: int | None) -> Iterator[bytes]:
        container = docker.find(self._settings.name)
        if container is None:
            return
        yield from container_output(container, self._facts.began(), lines)
        if path := self._settings.container_log:
            mark = self._facts.mark()
            yield from logs.after_mark(mark, lambda: file_in_container(container, path))


def _readable_by_all(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """The container's user is seldom the one who owns the state folder."""
    member.uid = member.gid = 0
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    return member
