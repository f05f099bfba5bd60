"""Finds containers, and starts and stops them."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from ..errors import AgentError
from . import engine

_UP = ("running", "paused", "restarting")


@dataclass(frozen=True)
class Mount:
    destination: str
    writable: bool
    source: str = ""
    """On the host, for a bind mount."""


@dataclass(frozen=True)
class Container:
    id: str
    name: str
    image: str
    """The image's id."""
    image_name: str
    """As `docker run` was given it."""
    manifest: str | None
    """The digest of its platform's part of the image, in the containerd store."""
    state: str
    """created, running, paused, restarting, removing, exited or dead."""
    pid: int
    started_at: float
    finished_at: float
    """While it runs, the end of the run before."""
    exit_code: int
    out_of_memory: bool
    restarts: int
    """By its restart policy, since somebody last started it."""
    restart_policy: str
    """As `--restart` takes it."""
    throwaway: bool
    """Docker removes it when it stops."""
    host_network: bool
    has_terminal: bool
    mounts: tuple[Mount, ...]
    """With its root folder first."""
    env: tuple[str, ...] = field(repr=False)

    @property
    def is_up(self) -> bool:
        return self.state in _UP

    @property
    def run_id(self) -> str:
        return f"{self.id[:12]}@{self.started_at:.6f}"

    def describe(self) -> str:
        if self.state not in ("exited", "restarting"):
            return f"container {self.name} is {self.state}"
        cause = " for want of memory" if self.out_of_memory else ""
        again = ", and Docker is restarting it" if self.is_up else ""
        return f"container {self.name} exited with code {self.exit_code}{cause}{again}"


def find(pattern: str) -> Container | None:
    """The container of that name. Of several that fit a `*`: the one that is up, or the newest."""
    if "*" not in pattern:
        return _inspect(pattern)
    fitting = {name: state for name, state in _listing().items() if fnmatchcase(name, pattern)}
    up = [name for name, state in fitting.items() if state in _UP]
    if len(up) > 1:
        raise AgentError(f"{pattern} fits several running containers ({', '.join(up)}); name one")
    return _inspect([*up, *fitting][0]) if fitting else None


def require(pattern: str) -> Container:
    if container := find(pattern):
        return container
    names = ", ".join([*_listing()][:10]) or "none"
    raise AgentError(f"there is no container {pattern} (Docker has: {names})")


def start(container: Container) -> None:
    engine.ask("POST", f"/containers/{container.id}/start")


def stop(container: Container, timeout: float) -> None:
    """A stop also ends its restart policy's hold on it."""
    path, grace = f"/containers/{container.id}/stop", {"t": math.ceil(timeout)}
    try:
        engine.ask("POST", path, grace, timeout=timeout + engine.TIMEOUT)
    except engine.DockerError:
        if (now := find(container.name)) and now.is_up:
            raise


def remove(name: str) -> None:
    """With its anonymous volumes, and also if it runs."""
    if container := _inspect(name):
        with suppress(engine.NotFound):
            engine.ask("DELETE", f"/containers/{container.id}", {"force": 1, "v": 1})


def set_restart_policy(container: Container, policy: str) -> None:
    name, _, tries = policy.partition(":")
    body = {"RestartPolicy": {"Name": name, "MaximumRetryCount": int(tries or 0)}}
    engine.ask("POST", f"/containers/{container.id}/update", body=body)


def execute(
    container: Container, argv: Sequence[str], env: Mapping[str, str] | None = None, user: str = ""
) -> None:
    """As `docker exec --detach`."""
    variables = [f"{name}={value}" for name, value in (env or {}).items()]
    body = {"Cmd": argv, "Env": variables, "User": user}
    made = engine.ask("POST", f"/containers/{container.id}/exec", body=body)
    engine.ask("POST", f"/exec/{made['Id']}/start", body={"Detach": True})


def _listing() -> dict[str, str]:
    """Every container's state by its name, newest first."""
    rows = engine.ask("GET", "/containers/json", {"all": 1})
    return {min(row["Names"], key=len)[1:]: row["State"] for row in rows if row["Names"]}


def _inspect(name: str) -> Container | None:
    with suppress(engine.NotFound):
        facts = engine.ask("GET", f"/containers/{name}/json")
        # Docker takes a name that it lacks for the start of an id.
        if facts["Name"] == f"/{name}":
            return _parse(facts)
    return None


def _parse(facts: Any) -> Container:
    state, host = facts["State"], facts["HostConfig"]
    policy = host["RestartPolicy"]["Name"] or "no"
    tries = host["RestartPolicy"]["MaximumRetryCount"]
    mounts = (
        Mount(each["Destination"], each["RW"], each["Source"] if each["Type"] == "bind" else "")
        for each in facts["Mounts"]
    )
    return Container(
        id=facts["Id"],
        name=facts["Name"].removeprefix("/"),
        image=facts["Image"],
        image_name=facts["Config"]["Image"],
        manifest=(facts.get("ImageManifestDescriptor") or {}).get("digest"),
        state=state["Status"],
        pid=state["Pid"],
        started_at=engine.seconds(state["StartedAt"]),
        finished_at=engine.seconds(state["FinishedAt"]),
        exit_code=state["ExitCode"],
        out_of_memory=state["OOMKilled"],
        restarts=facts["RestartCount"],
        restart_policy=f"{policy}:{tries}" if tries else policy,
        throwaway=host["AutoRemove"],
        host_network=host["NetworkMode"] == "host",
        has_terminal=facts["Config"]["Tty"],
        mounts=(Mount("/", not host["ReadonlyRootfs"]), *mounts),
        env=tuple(facts["Config"]["Env"] or ()),
    )
