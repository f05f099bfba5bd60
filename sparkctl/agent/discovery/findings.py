"""What a look round a host turns up. Secrets are taken out before any of it leaves the host."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Unit:
    name: str
    is_user: bool
    log_file: str | None


@dataclass(frozen=True)
class Compose:
    project: str
    service: str
    folder: str
    files: tuple[str, ...]
    version: str
    env_files: tuple[str, ...] = ()


@dataclass(frozen=True)
class Container:
    name: str
    image: str
    is_throwaway: bool
    runs_server: bool
    """False when the server was started in it by `docker exec`."""
    compose: Compose | None
    inherited: tuple[str, ...] = ()
    """The names of the server's variables that the container itself sets."""


@dataclass(frozen=True, kw_only=True)
class Server:
    pid: int
    user: str
    python: str
    argv: tuple[str, ...]
    cwd: str
    env: dict[str, str | None]
    """The variables that matter to vLLM. None stands for a secret."""
    output_file: str | None
    url: str
    rank: int | None
    """None unless it is one of several nodes."""
    unit: Unit | None = None
    container: Container | None = None
    is_ours: bool = False
    """Started by sparkctl's `process` kind."""
    doubt: str = ""
    """What could not be found out, and why."""


@dataclass(frozen=True)
class Folder:
    path: str
    writable: bool
    free_bytes: int


@dataclass(frozen=True, kw_only=True)
class Machine:
    user: str
    python: str
    python_version: str
    kills_at_logout: bool
    folders: list[Folder]
    servers: list[Server]
