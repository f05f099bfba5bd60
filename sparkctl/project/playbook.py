"""What a playbook asks for."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, field_validator

from sparkctl.checks import ChecksConfig
from sparkctl.documents import Document, Environment
from sparkctl.patching import check_env
from sparkctl.project.arguments import parse_arguments

T = TypeVar("T")


def _listed(value: object) -> object:
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


def _wave_size(value: object) -> object:
    text = str(value).strip()
    if not re.fullmatch(r"\d{1,9}|\d{1,3}(\.\d+)?%", text, re.ASCII):
        raise ValueError(f"{value!r} is neither a number of units nor a share such as '25%'")
    return text


def _settable(env: dict[str, str]) -> dict[str, str]:
    check_env(env, at_launch=True)
    return env


def _flags(value: object) -> object:
    return {} if value is None else parse_arguments(value)


WaveSize = Annotated[str, BeforeValidator(_wave_size, json_schema_input_type=int | str)]
Lines = Annotated[tuple[str, ...], BeforeValidator(_listed, json_schema_input_type=str | list[str])]
Flags = Annotated[
    dict[str, tuple[str, ...]],
    BeforeValidator(_flags, json_schema_input_type=dict[str, Any] | list[str | float] | str | None),
]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, pattern=r"^[^\x00]*$")]


class Use(Document):
    name: str
    """NAME, NAME@VERSION, or a folder."""
    confirm: bool = True
    """False waives its confirmation, for a model that never reaches the patched code."""


def _named(value: object) -> object:
    return {"name": value} if isinstance(value, str) else value


UseOrName = Annotated[Use, BeforeValidator(_named, json_schema_input_type=str | Use)]


class Play(Document):
    name: str = ""
    hosts: Annotated[Lines, Field(min_length=1)]
    """An Ansible pattern."""
    model: Text | None = None
    """A model on the hub, or a folder on the host. Without a vllm_service, sparkctl serves it."""
    image: Text | None = None
    """The Docker image to serve from. Leave it out for a venv."""
    packages: Lines = ()
    """pip requirements, or wheels in the project."""
    args: Flags = Field(default_factory=dict)
    """vLLM's arguments, as in its --config file or as a list of strings."""
    files: Lines = ()
    """Files of the project, copied to the same path in the folder that the server starts in."""
    mounts: Lines = ()
    """HOST:CONTAINER[:ro], for an image."""
    docker_options: Lines = ()
    """More arguments of `docker run`, for an image."""
    patchsets: tuple[UseOrName, ...] = ()
    """All of them, in order. One that is left out is removed from the hosts."""
    env: Annotated[Environment, AfterValidator(_settable)] = Field(default_factory=dict)
    """Variables for the server, which override the launcher's."""
    workload: Text | None = None
    """A JSON Lines file of your own requests, which the old and the new server both get."""
    compile_cache: Literal["auto", "own", "shared"] = "auto"
    """Whose torch.compile cache to use. `auto` is `own` for a release that has `env`."""
    serial: Annotated[
        tuple[WaveSize, ...],
        BeforeValidator(_listed, json_schema_input_type=int | str | list[int | str]),
        Field(min_length=1),
    ] = ("1",)
    """Units in each wave. The last size repeats, and 0 means all."""
    on_failure: Literal["rollback", "halt"] = "rollback"
    """`rollback` reverts every unit that the run changed; `halt` only the one that failed."""
    confirm_timeout: Annotated[float, Field(ge=1, le=86400)] = 120
    """Seconds without word from the controller after which a host undoes its change."""
    drain: Annotated[float, Field(ge=0, le=86400)] = 0
    """Seconds to wait at the most for requests in flight, before a stop."""
    before_stop: Lines = ()
    """Shell commands for each host, such as one to leave a load balancer."""
    after_commit: Lines = ()
    """Shell commands for each host once it serves again, after an undo too."""
    checks: ChecksConfig = ChecksConfig()

    @field_validator("patchsets", mode="before")
    @classmethod
    def _one_or_none(cls, value: object) -> object:
        return _listed(value)

    @property
    def pattern(self) -> str:
        return ",".join(self.hosts)

    def waves(self, units: Sequence[T]) -> Iterator[Sequence[T]]:
        """As in Ansible, a share is of all the units, rounded down, and at least one."""
        sizes, rest = list(self.serial), units
        while rest:
            size = sizes.pop(0) if len(sizes) > 1 else sizes[0]
            if size.endswith("%"):
                count = max(1, int(float(size[:-1]) * len(units) / 100))
            else:
                count = int(size) or len(rest)
            yield rest[:count]
            rest = rest[count:]


Playbook = Annotated[list[Play], Field(min_length=1)]
