"""The host's Docker engine."""

from .containers import (
    Container,
    execute,
    find,
    remove,
    require,
    set_restart_policy,
    start,
    stop,
)
from .contents import changed_paths, log, open_file, put_archive
from .engine import TIMEOUT, DockerError
from .images import FirstIds, Image, find_image, require_image, snapshot
from .launchers import image_obstacles, mount_obstacles

__all__ = [
    "TIMEOUT",
    "Container",
    "DockerError",
    "FirstIds",
    "Image",
    "changed_paths",
    "execute",
    "find",
    "find_image",
    "image_obstacles",
    "log",
    "mount_obstacles",
    "open_file",
    "put_archive",
    "remove",
    "require",
    "require_image",
    "set_restart_policy",
    "snapshot",
    "start",
    "stop",
]
