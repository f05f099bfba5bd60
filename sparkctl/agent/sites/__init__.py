"""The places where a host keeps vLLM's files."""

from pathlib import Path

from ..settings import Launch
from ..store import state_folder
from .base import Site
from .container import ContainerSite
from .directory import DirectorySite
from .image import ImageSite
from .layer import LayerSite


def make_site(launch: Launch, folder: Path) -> Site:
    """`folder` is the server's state folder."""

    def folder_for(key: str) -> Path:
        name = state_folder(launch, key).name
        return folder if name == folder.name else folder / "sites" / name

    service = launch.service
    if launch.runtime and launch.runtime.image:
        return LayerSite(launch.runtime, folder)
    if service and service.kind == "command" and service.image:
        return ImageSite(service.image, service, launch, folder_for)
    if service and (service.kind == "container" or service.kind == "command") and service.container:
        return ContainerSite(service.container, launch.vllm_python, folder_for)
    return DirectorySite(launch.vllm_python)
