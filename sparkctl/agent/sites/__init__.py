"""The places where a host keeps vLLM's files."""

from functools import partial

from ..settings import Launch
from ..store import state_folder
from .base import Site
from .directory import DirectorySite


def make_site(launch: Launch) -> Site:
    service, folder_for = launch.service, partial(state_folder, launch)
    # Docker's sites are imported when they are asked for: the agent starts anew for every command.
    if service and service.kind == "command" and service.image:
        from .image import ImageSite

        return ImageSite(service.image, service, launch, folder_for)
    if service and (service.kind == "container" or service.kind == "command") and service.container:
        from .container import ContainerSite

        return ContainerSite(service.container, launch.vllm_python, folder_for)
    return DirectorySite(launch.vllm_python)
