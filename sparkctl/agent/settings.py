"""How a host serves, as its inventory says. None of this is stored in the host's state."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class RestartSettings:
    stop_timeout: float = 30
    """Seconds between asking the server to stop and killing it."""


@dataclass(frozen=True, kw_only=True)
class ProcessSettings(RestartSettings):
    kind: Literal["process"]
    command: str


ServiceSettings = ProcessSettings


@dataclass(frozen=True, kw_only=True)
class Setup:
    vllm_python: str = "python3"
    url: str = "http://127.0.0.1:8000"
    state_dir: str = "~/.local/state/sparkctl"
    service: ServiceSettings | None = None
    listens: bool = True
    """False on the headless ranks of a multi-node server, which have no HTTP port."""
