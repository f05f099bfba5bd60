"""How a server is started. It is stored with each release, so an undo needs no inventory.

A field with `compare=False` makes no difference to the server that runs, so needs no restart.
"""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from .hashing import digest

_CONTAINER_NAME = r"[A-Za-z0-9*][A-Za-z0-9_.*-]*"


@dataclass(frozen=True, kw_only=True)
class RestartSettings:
    stop_timeout: float = field(default=30, compare=False)
    """Seconds between asking the server to stop and killing it."""
    free_memory_gib: float | None = field(default=None, compare=False)
    """Start only once this much is available. By default, once the old server's has returned."""
    memory_timeout: float = field(default=120, compare=False)
    """Seconds to wait for memory at the most; the start is then tried anyway."""
    drop_caches: bool = field(default=False, compare=False)
    """Drop the page cache before each start, for a server that counts it as used memory."""

    def __post_init__(self) -> None:
        for name in ("stop_timeout", "free_memory_gib", "memory_timeout"):
            if not 0 <= (getattr(self, name) or 0) < float("inf"):
                raise ValueError(f"{name} must be a number, 0 or more")


@dataclass(frozen=True, kw_only=True)
class ProcessSettings(RestartSettings):
    kind: Literal["process"]
    command: str
    """A line of shell that runs the server, with vllm_python's folder first on PATH."""
    cwd: str | None = None
    env: dict[str, str] = field(default_factory=dict, repr=False)
    """Added to the server's environment, and never shown in a command line."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.command.strip() or "\0" in self.command:
            raise ValueError("command must be a line of shell, such as `vllm serve MODEL`")
        _check_variables(self.env)


@dataclass(frozen=True, kw_only=True)
class SystemdSettings(RestartSettings):
    kind: Literal["systemd"]
    unit: str
    scope: Literal["system", "user"] = "system"
    """`user` is a unit of `systemctl --user`."""
    sudo: bool = False
    """Run only systemctl and journalctl as root, by a sudo that needs no password."""
    log_file: str | None = field(default=None, compare=False)
    """Where the unit writes its output, if not to the journal."""

    def __post_init__(self) -> None:
        super().__post_init__()
        # systemctl would take `vllm*` as a pattern, and stop all that match.
        if not re.fullmatch(r"\w[\w:.@\\-]*", self.unit, re.ASCII):
            raise ValueError(f"unit: {self.unit!r} is not the name of one systemd service")
        if self.unit.endswith((".target", ".socket", ".timer", ".slice", ".scope", ".path")):
            raise ValueError(f"unit: name the .service that runs vLLM, not {self.unit}")


@dataclass(frozen=True, kw_only=True)
class ContainerSettings(RestartSettings):
    kind: Literal["container"]
    name: str
    command: str | None = None
    """A line of shell that runs the server by `docker exec`, if the container itself doesn't."""
    container_log: str | None = field(default=None, compare=False)
    """A file in the container where the server logs, if not to `docker logs`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch(_CONTAINER_NAME, self.name) or "*" in self.name:
            raise ValueError(f"name: {self.name!r} is not the name of a container")
        _check_texts(self, "command", "container_log")

    @property
    def container(self) -> str:
        return self.name


@dataclass(frozen=True, kw_only=True)
class CommandSettings(RestartSettings):
    kind: Literal["command"]
    start: str | None = None
    """A line of shell, which may return or stay. A worker that its head starts has none."""
    stop: str | None = field(default=None, compare=False)
    """Without it, sparkctl stops `container` and what `start` left running."""
    status: str | None = field(default=None, compare=False)
    """Exits 0 while the server runs or loads. Not needed with `container`."""
    cwd: str | None = None
    env: dict[str, str] = field(default_factory=dict, repr=False)
    """Added to the environment of these commands."""
    container: str | None = None
    """The name of the container that serves; `*` stands for any text."""
    log_file: str | None = field(default=None, compare=False)
    """A file on the host where the server logs, if not to `docker logs` or `start`'s output."""
    container_log: str | None = field(default=None, compare=False)
    """The same, for a file in the container."""
    log_command: str | None = field(default=None, compare=False)
    """The same, for a command that prints the whole log and returns."""
    image: str | None = None
    """The image of a throwaway container. Releases then reach it through `mod_dir`."""
    mod_dir: str | None = None
    """The folder that the launcher applies. By default, `mod` in sparkctl_state_dir."""
    on_mismatch: Literal["fail", "stock"] = "fail"
    """What a start does when the container's files are not those planned against."""
    shared_files: tuple[str, ...] = ()
    """Files of the release that the launcher's later mods edit too."""

    def __post_init__(self) -> None:
        super().__post_init__()
        logs = ("log_file", "container_log", "log_command")
        _check_texts(self, "start", "stop", "status", "cwd", "image", "mod_dir", *logs)
        _check_variables(self.env)
        if self.container is not None and not re.fullmatch(_CONTAINER_NAME, self.container):
            raise ValueError(f"container: {self.container!r} is not the name of a container")
        if not (self.start or self.stop or self.status or self.container or self.image):
            raise ValueError("give `start` and `stop`, the commands that you run by hand")
        if sum(getattr(self, name) is not None for name in logs) > 1:
            raise ValueError("give only one of log_file, container_log and log_command")
        if not self.container and (
            self.container_log or (self.image and (self.start or self.stop))
        ):
            raise ValueError("give `container`, the name that `docker ps` shows for the server")
        if not self.image and (self.mod_dir or self.shared_files or self.on_mismatch != "fail"):
            raise ValueError("mod_dir, on_mismatch and shared_files need an `image`")


def _check_texts(settings: RestartSettings, *names: str) -> None:
    for name in names:
        text = getattr(settings, name)
        if text is not None and (not text.strip() or "\0" in text):
            raise ValueError(f"{name} must be some text, or be left out")
    if not (getattr(settings, "container_log", None) or "/").startswith("/"):
        raise ValueError("container_log must be an absolute path")


def _check_variables(env: dict[str, str]) -> None:
    for name in env:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise ValueError(f"env: {name!r} is not the name of a variable")


ServiceSettings = ProcessSettings | SystemdSettings | ContainerSettings | CommandSettings
"""What an inventory's vllm_service may be."""


@dataclass(frozen=True, kw_only=True)
class ManagedSettings(RestartSettings):
    """A server that sparkctl runs itself, from a play's `model`."""

    kind: Literal["managed"]
    env: dict[str, str] = field(default_factory=dict, repr=False)
    mounts: tuple[str, ...] = ()
    """HOST:CONTAINER[:ro], for a runtime that is an image."""
    docker_options: tuple[str, ...] = ()
    """More arguments of `docker run`."""


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """A venv or an image that sparkctl makes: what the play asks for, and what that came to."""

    image: str | None = None
    packages: tuple[str, ...] = ()
    """Lines of a requirements file. One of the project's wheels is `SHA256/NAME.whl`."""
    python: str = "python3"
    """Makes the venv, or serves in the image."""

    id: str = ""
    """Empty until it is built. The same on all hosts that came to the same contents."""
    location: str = ""
    """The venv's folder, or Docker's name for the image with its packages."""
    digest: str = ""
    """What `image` was pinned to."""
    versions: dict[str, str] = field(default_factory=dict)
    """Of the packages that were installed, dependencies included."""

    def as_asked(self) -> "Runtime":
        return Runtime(image=self.image, packages=self.packages, python=self.python)


@dataclass(frozen=True, kw_only=True)
class Launch:
    """All that it takes to start one rank's server, and to ask it."""

    vllm_python: str = "python3"
    url: str = "http://127.0.0.1:8000"
    state_dir: str = field(default="~/.local/state/sparkctl", compare=False)
    cache_root: str = field(default="~/.cache/vllm", compare=False)
    ca_file: str | None = field(default=None, compare=False)
    """On the host. The certificates to trust for an https `url`, instead of the system's."""
    service: ServiceSettings | ManagedSettings | None = None
    boot: bool = field(default=True, compare=False)
    """Whether the host may have a supervisor, and start it at each boot."""
    listens: bool = True
    """False on the headless ranks of a multi-node server, which have no HTTP port."""
    clustered: bool = False
    """True on every rank of a multi-node server."""

    runtime: Runtime | None = None
    """None for an install that is there, which is patched in place."""
    model: str | None = None
    revision: str | None = None
    """The commit that the model's weights were pinned to."""
    args: dict[str, tuple[str, ...]] = field(default_factory=dict, repr=False)
    """Each flag's words, by its name."""
    files: dict[str, str] = field(default_factory=dict)
    """The blob of each of the play's `files`, by its path."""
    compile_cache: str = field(default="", compare=False)
    """Its own folder under cache_root/sparkctl, if it has one."""
    api_key: str | None = field(default=None, repr=False, compare=False)
    secret_keys: tuple[str, ...] = field(default=(), compare=False)
    """Those of `env.NAME` and `args.NAME` that the play looked up, whatever they are called."""

    @property
    def install(self) -> str:
        """Two launches with the same value serve from the same install."""
        service, place = self.service, None
        if isinstance(service, CommandSettings) and service.image:
            place = ascii(service)
        elif isinstance(service, CommandSettings | ContainerSettings):
            place = service.container
        return ascii((self.vllm_python, self.runtime and self.runtime.location, place))

    @property
    def arguments(self) -> list[str]:
        """What follows `vllm serve`, and what a user's own start line gets as "$@"."""
        model = [os.path.expanduser(self.model)] if self.model else []
        args = self.args | ({"revision": ("--revision", self.revision)} if self.revision else {})
        return [*model, *(word for words in args.values() for word in words)]

    def files_folder(self, state_folder: Path) -> Path:
        """Holds the play's `files` from the moment that the release is staged."""
        return state_folder / "files" / digest(ascii(sorted(self.files.items())).encode())[:12]
