"""All that sparkctl needs to know about one host, with its variables rendered and checked."""

from dataclasses import dataclass, field
from typing import Literal

from sparkctl.agent.settings import Launch
from sparkctl.transport.pipe import Endpoint


@dataclass(frozen=True, kw_only=True)
class Target:
    name: str
    endpoint: Endpoint
    launch: Launch
    env: dict[str, str] = field(default_factory=dict, repr=False)
    boot: bool = True
    """With `env`, for a server that sparkctl runs."""
    cluster: str | None = None
    rank: int = 0
    start_order: Literal["workers_first", "head_first"] = "workers_first"
    secrets: tuple[str, ...] = field(default=(), repr=False)
    """Keys and passwords to hide in all that is shown or stored."""
