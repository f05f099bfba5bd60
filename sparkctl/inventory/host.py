"""A host as the inventory gives it, and as a target with its variables rendered and checked."""

from dataclasses import dataclass, field
from typing import Literal

from sparkctl.agent.settings import Launch
from sparkctl.documents import Place, Table
from sparkctl.transport.pipe import Endpoint


@dataclass(frozen=True)
class Host:
    name: str
    groups: tuple[str, ...] = field(compare=False)
    """Ansible's `group_names`: sorted, with parents and without `all`."""
    vars: Table = field(compare=False, repr=False)
    """Merged by Ansible's precedence, and not rendered."""
    place: Place = field(compare=False, repr=False)
    """Where the inventory first names it."""


@dataclass(frozen=True, kw_only=True)
class Target:
    """All that sparkctl needs to know to reach a host and to serve on it."""

    name: str
    endpoint: Endpoint
    launch: Launch
    env: dict[str, str] = field(default_factory=dict, repr=False)
    """For a server that sparkctl runs."""
    cluster: str | None = None
    rank: int = 0
    start_order: Literal["workers_first", "head_first"] = "workers_first"
    secrets: tuple[str, ...] = field(default=(), repr=False)
    """Keys and passwords to hide in all that is shown or stored."""
