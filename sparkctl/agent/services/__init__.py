"""The ways that a host runs vLLM, one kind a file."""

from pathlib import Path

from ..settings import Launch
from .base import Service
from .command import CommandService
from .container import ContainerService
from .jobs import Job
from .managed_container import ManagedContainer
from .process import ManagedProcess, ProcessService
from .systemd import SystemdService

_ROOM_FOR_A_ROLLBACK = 16 << 20


def make_service(launch: Launch, folder: Path) -> Service | None:
    """`folder` is the server's private state folder, which only a stop or a start creates."""
    settings = launch.service
    if settings is None:
        return None
    if settings.kind == "managed" and launch.runtime and launch.runtime.image:
        return ManagedContainer(settings, launch, folder)
    if settings.kind == "managed":
        return ManagedProcess(settings, launch, folder)
    if settings.kind == "systemd":
        return SystemdService(settings, launch, folder)
    if settings.kind == "container":
        return ContainerService(settings, launch, folder)
    if settings.kind == "command":
        return CommandService(settings, launch, folder)
    return ProcessService(settings, launch, folder)


def free_space(folder: Path) -> None:
    """On a full disk, drop the logs in a state folder: the latest one's only if need be."""
    for logs in (folder / "logs", *folder.glob("*/logs")):
        Job(logs.parent).drop_logs(_ROOM_FOR_A_ROLLBACK)
