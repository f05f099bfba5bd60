"""The ways that a host runs vLLM, one kind a file."""

from pathlib import Path

from ..settings import Launch
from .base import Service


def make_service(launch: Launch, folder: Path) -> Service | None:
    """`folder` is the install's private state folder, which only a stop or a start creates."""
    settings = launch.service
    if settings is None:
        return None
    # Each kind is imported when it is asked for: the agent starts anew for every command.
    if settings.kind == "systemd":
        from .systemd import SystemdService

        return SystemdService(settings, launch, folder)
    if settings.kind == "container":
        from .container import ContainerService

        return ContainerService(settings, launch, folder)
    if settings.kind == "command":
        from .command import CommandService

        return CommandService(settings, launch, folder)
    from .process import ManagedProcess, ProcessService

    if settings.kind == "managed":
        return ManagedProcess(settings, launch, folder)
    return ProcessService(settings, launch, folder)
