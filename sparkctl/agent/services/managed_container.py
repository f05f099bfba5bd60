"""A server that sparkctl runs itself in a container, which each start makes anew."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from .. import docker, procfs, shell
from ..discovery import launchers
from ..docker import options
from ..errors import AgentError
from ..messages import ServiceStatus
from ..redaction import redact, secrets_of_env
from ..settings import Launch, ManagedSettings
from ..sites.layer import LayerSite
from . import logs, memory
from .base import Service
from .inside_container import ContainerProcesses
from .ports import Port
from .server_processes import examined
from .weights import missing_weights

# The `vllm` beside the serving interpreter, or else the one on the image's PATH.
_SERVE = """\
python=$(command -v "$0") || { echo "the image has no $0"; exit 127; }
[ -x "${python%/*}/vllm" ] && exec "${python%/*}/vllm" serve "$@"
command -v vllm >/dev/null && exec vllm serve "$@"
exec "$python" -m vllm.entrypoints.cli.main serve "$@"
"""


class ManagedContainer(Service):
    def __init__(self, settings: ManagedSettings, launch: Launch, folder: Path) -> None:
        assert launch.runtime
        self._settings, self._launch, self._folder = settings, launch, folder
        self._runtime = launch.runtime
        self._name = options.server_name(folder)
        self._port = Port(launch)

    def check(self) -> None:
        """Runs a container with the server's options that does nothing."""
        if missing := self._missing_mounts():
            raise AgentError(missing[0])
        memory.check_room(self._settings)
        trial = f"{self._name}-trial"
        docker.remove(trial)
        try:
            self._create(trial, self._runtime.location, ["true"])
            container = docker.require(trial)
            if container.throwaway or container.restart_policy != "no":
                raise AgentError(
                    "docker_options can't have --rm or --restart: sparkctl keeps a container's log "
                    "after a crash, and restarts it itself"
                )
            if container.host_network:  # Otherwise its ports are the running server's.
                docker.start(container)
        finally:
            docker.remove(trial)

    def restart_obstacles(self) -> list[str]:
        found = self._missing_mounts()
        if not docker.find_image(image := self._image()):
            found.append(f"its image, {image}, is gone")
        if container := options.server_container(self._folder):
            found += missing_weights(ContainerProcesses.of(container).everyone)
        return found

    def take_over(self, pid: int) -> None:
        """The user's container is never removed. Its restart policy would start a second server."""
        server = procfs.find(pid)
        identifier = server and launchers.container_id(server)
        if not identifier:
            raise AgentError(f"the server, pid {pid}, has ended")
        container = docker.require(launchers.inspect(identifier)["Name"].lstrip("/"))
        docker.remove(self._name)
        options.note_adopted(self._folder, container)
        if container.restart_policy != "no":
            docker.set_restart_policy(container, "no")

    def status(self) -> ServiceStatus:
        container = options.server_container(self._folder)
        if container is None:
            return ServiceStatus(False, foreign=self._port.foreign(), detail="not started")
        processes = ContainerProcesses.of(container)
        status = ServiceStatus(
            container.is_up,
            start_id=container.run_id if container.started_at else None,
            started_at=processes.started_at(),
            foreign=processes.foreign(self._port),
            detail=container.describe(),
        )
        return examined(status, lambda: ContainerProcesses.of(container).everyone, self._port)

    def stop(self) -> None:
        container = options.server_container(self._folder)
        if container and container.is_up:
            docker.stop(container, self._settings.stop_timeout)

    def start(self) -> None:
        container = options.server_container(self._folder)
        if container and container.is_up:
            return
        self._port.require_free()
        memory.make_room(self._settings, self._folder)
        docker.remove(self._name)
        script = [_SERVE, self._runtime.python, *self._launch.arguments]
        self._create(self._name, self._image(), script)
        docker.start(docker.require(self._name))

    def search_log(self, patterns: Sequence[str], limit: int) -> dict[str, list[str]]:
        return logs.search(self._log(None), patterns, limit)

    def log_tail(self, lines: int) -> list[str]:
        return logs.tail(self._log(lines), lines)

    def _image(self) -> str:
        return LayerSite(self._runtime, self._folder).layer().image

    def _missing_mounts(self) -> list[str]:
        mounts = map(options.Mount.parse, self._settings.mounts)
        return [f"mounts: this host has no {mount.source}" for mount in mounts if mount.is_missing]

    def _create(self, name: str, image: str, script: Sequence[str]) -> None:
        env = {"PYTHONUNBUFFERED": "1", **self._settings.env}
        argv = [
            *options.command("create"),
            "--log-driver=local",  # 100 MB at the most, where Docker's default has no bound
            "--init",
            *options.run_options(self._launch, env, self._folder),
            *(f"--name={name}", "--entrypoint=/bin/sh", image, "-c", *script),
        ]
        said = shell.run(argv, docker.TIMEOUT, options.client_env(env))
        if said.exit_code != 0:
            cause = redact(said.output.strip().partition("\n\nUsage")[0][:600], secrets_of_env(env))
            raise AgentError(f"Docker can't make the server's container: {cause or 'no answer'}")

    def _log(self, lines: int | None) -> Iterator[bytes]:
        if container := options.server_container(self._folder):
            yield from docker.log(container, 1, lines)
