"""The host's Docker engine."""

from .containers import (
    Container,
    execute,
    find,
    require,
    set_restart_policy,
    start,
    stop,
)
from .contents import changed_paths, log, open_file, put_archive
from .engine import TIMEOUT, DockerError
from .images import image_id, snapshot

__all__ = [
    "TIMEOUT",
    "Container",
    "DockerError",
    "changed_paths",
    "execute",
    "find",
    "image_id",
    "log",
    "open_file",
    "put_archive",
    "require",
    "set_restart_policy",
    "snapshot",
    "start",
    "stop",
]
