"""What is found on a host. Only a `Reading` holds secrets."""

from dataclasses import dataclass, field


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
    unit: str | None = None
    """The systemd unit that runs the container, and would run it again."""


@dataclass(frozen=True, kw_only=True)
class Server:
    pid: int
    user: str
    python: str
    argv: tuple[str, ...]
    cwd: str
    env: dict[str, str | None]
    """The variables that are not the login's own. None stands for a secret."""
    output_file: str | None
    url: str
    address: str = "0.0.0.0"
    """Where it listens on the host."""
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


@dataclass(frozen=True)
class Edit:
    """One of vLLM's files that was changed after it was installed. None is no file."""

    new: bytes | None
    old: bytes | None
    recorded: str | None = None
    """The hash of the original by its wheel, which tells a lost `old` from an added file."""
    is_loaded: bool = True
    """False if it was changed after the server had started."""


@dataclass(frozen=True, kw_only=True)
class ContainerSetup:
    image: str
    """Gives a new container the same software."""
    is_saved: bool
    """The image was made or named for that purpose."""
    installs: tuple[str, ...]
    """The files that were installed in the container."""
    mounts: tuple[str, ...]
    options: tuple[str, ...]
    network: tuple[str, ...]
    """The options for a network of its own."""
    restart_policy: str
    not_carried: tuple[str, ...]
    """Docker's names for its other settings."""
    holds_weights: bool = False
    """It has downloaded weights into its own files, and not into a mount."""


@dataclass(frozen=True, kw_only=True)
class Reading:
    argv: tuple[str, ...] = field(repr=False)
    env: dict[str, str] = field(repr=False)
    """Without those of the login, or of the image."""
    cwd: str
    named: dict[str, bytes | None] = field(repr=False)
    """The relative paths among its words, and its --config. A small file has its content."""
    vllm_version: str | None
    edits: dict[str, Edit] = field(repr=False)
    node_address: str | None = None
    """Of a rank, on the link to rank 0."""
    container: ContainerSetup | None = None
