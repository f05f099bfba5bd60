"""The host's Docker engine. Its client is slow to import, so it loads when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .containers import Container, execute, find, require, set_restart_policy, start, stop
    from .contents import changed_paths, log, open_file, put_archive
    from .engine import TIMEOUT, DockerError
    from .images import image_id, snapshot
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        parts = ("engine", "containers", "contents", "images")
        modules = [import_module(f".{part}", __name__) for part in parts]
        globals()[name] = next(getattr(each, name) for each in modules if hasattr(each, name))
        return globals()[name]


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
