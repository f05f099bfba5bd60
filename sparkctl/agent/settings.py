"""How a host serves, as its inventory says. None of this is stored in the host's state."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class RestartSettings:
    stop_timeout: float = 30
    """Seconds between asking the server to stop and killing it."""
    free_memory_gib: float | None = None
    """Start only once this much is available. By default, once the old server's has returned."""
    memory_timeout: float = 120
    """Seconds to wait for memory at the most; the start is then tried anyway."""
    drop_caches: bool = False
    """Drop the page cache before each start: on unified memory, vLLM may count it as used."""


@dataclass(frozen=True, kw_only=True)
class ProcessSettings(RestartSettings):
    kind: Literal["process"]
    command: str
    """A line of shell that runs the server, with vllm_python's folder first on PATH."""
    cwd: str | None = None
    env: dict[str, str] = field(default_factory=dict, repr=False)
    """Added to the server's environment, and never shown in a command line."""


@dataclass(frozen=True, kw_only=True)
class SystemdSettings(RestartSettings):
    kind: Literal["systemd"]
    unit: str
    scope: Literal["system", "user"] = "system"
    """`user` is a unit of `systemctl --user`."""
    log_file: str | None = None
    """Where the unit writes its output, if not to the journal."""


ServiceSettings = ProcessSettings | SystemdSettings


@dataclass(frozen=True, kw_only=True)
class Setup:
    vllm_python: str = "python3"
    url: str = "http://127.0.0.1:8000"
    state_dir: str = "~/.local/state/sparkctl"
    service: ServiceSettings | None = None
    listens: bool = True
    """False on the headless ranks of a multi-node server, which have no HTTP port."""
