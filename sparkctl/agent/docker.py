"""Docker's command line, with deadlines, and what it says about containers and images."""

import calendar
import json
import math
import os
import subprocess
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from .errors import AgentError

TIMEOUT = 180


class DockerError(AgentError):
    """Docker ran, and said no."""


@dataclass(frozen=True)
class Mount:
    destination: str
    writable: bool


@dataclass(frozen=True)
class Container:
    id: str
    name: str
    image: str
    """The image's id."""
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
    mounts: tuple[Mount, ...]
    """With its root folder first."""
    env: tuple[str, ...] = field(repr=False)

    @property
    def is_up(self) -> bool:
        return self.state in ("running", "paused", "restarting")

    @property
    def run_id(self) -> str:
        return f"{self.id[:12]}@{self.started_at:.6f}"

    def describe(self) -> str:
        if self.state not in ("exited", "restarting"):
            return f"container {self.name} is {self.state}"
        cause = " for want of memory" if self.out_of_memory else ""
        again = ", and Docker is restarting it" if self.is_up else ""
        return f"container {self.name} exited with code {self.exit_code}{cause}{again}"


def call(
    *arguments: str,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    timeout: float = TIMEOUT,
) -> bytes:
    try:
        done = subprocess.run(
            ["docker", *arguments],
            input=stdin,
            capture_output=True,
            env={**os.environ, **(env or {})},
            timeout=timeout,
        )
    except (OSError, ValueError) as error:
        raise AgentError(f"can't run docker: {error}") from None
    except subprocess.TimeoutExpired:
        raise AgentError(f"`docker {arguments[0]}` did not finish in {timeout:g} s") from None
    if done.returncode:
        said = (done.stderr or done.stdout)[-600:].decode(errors="replace").strip()
        raise DockerError(f"`docker {arguments[0]}` failed: {said}")
    return done.stdout


def find(pattern: str) -> Container | None:
    """The container of that name. Of several that fit a `*`: the one that is up, or the newest."""
    if "*" not in pattern and (container := _inspect(pattern)):
        return container
    # This also tells a missing container from an engine that can't be reached.
    fitting = [(name, state) for name, state in _listing() if fnmatchcase(name, pattern)]
    up = [name for name, state in fitting if state in ("running", "paused", "restarting")]
    if len(up) > 1:
        raise AgentError(f"{pattern} fits several running containers ({', '.join(up)}); name one")
    return _inspect(up[0] if up else fitting[0][0]) if fitting else None


def require(pattern: str) -> Container:
    if container := find(pattern):
        return container
    names = ", ".join(name for name, _ in _listing()[:10]) or "none"
    raise AgentError(f"there is no container {pattern} (Docker has: {names})")


def image_id(image: str) -> str:
    try:
        return call("image", "inspect", "--format", "{{.Id}}", "--", image).decode().strip()
    except DockerError:
        _listing()
        raise AgentError(f"Docker has no image {image}; pull or build it on this host") from None


def stop(container: Container, timeout: float) -> None:
    """A stop also ends its restart policy's hold on it."""
    try:
        call("stop", "-t", str(math.ceil(timeout)), container.id, timeout=timeout + TIMEOUT)
    except DockerError:
        if (now := find(container.name)) and now.is_up:
            raise


def _listing() -> list[tuple[str, str]]:
    """Every container's name and state, newest first."""
    try:
        rows = call("ps", "--all", "--format", "{{.Names}} {{.State}}").decode().splitlines()
    except DockerError as error:
        raise AgentError(
            f"{error}. Is Docker running, and may this user use it? Join the docker group, "
            "or set ansible_become"
        ) from None
    return [(row.split()[0], row.split()[-1]) for row in rows]


def _inspect(name: str) -> Container | None:
    try:
        container = _parse(json.loads(call("container", "inspect", "--", name))[0])
    except DockerError:
        return None
    # Docker takes a name that it lacks for the start of an id.
    return container if container.name == name else None


def _parse(facts: Any) -> Container:
    state, host = facts["State"], facts["HostConfig"]
    policy = host["RestartPolicy"]["Name"] or "no"
    tries = host["RestartPolicy"]["MaximumRetryCount"]
    mounts = (Mount(each["Destination"], each["RW"]) for each in facts["Mounts"])
    return Container(
        id=facts["Id"],
        name=facts["Name"].removeprefix("/"),
        image=facts["Image"],
        state=state["Status"],
        pid=state["Pid"],
        started_at=_seconds(state["StartedAt"]),
        finished_at=_seconds(state["FinishedAt"]),
        exit_code=state["ExitCode"],
        out_of_memory=state["OOMKilled"],
        restarts=facts["RestartCount"],
        restart_policy=f"{policy}:{tries}" if tries else policy,
        throwaway=host["AutoRemove"],
        host_network=host["NetworkMode"] == "host",
        mounts=(Mount("/", not host["ReadonlyRootfs"]), *mounts),
        env=tuple(facts["Config"]["Env"] or ()),
    )


def _seconds(stamp: str) -> float:
    """Docker's times are UTC, in nanoseconds, which Python 3.10 can't parse. Never is year 1."""
    whole, _, fraction = stamp.removesuffix("Z").partition(".")
    seconds = calendar.timegm(time.strptime(whole, "%Y-%m-%dT%H:%M:%S"))
    return max(seconds + float(f"0.{fraction}"), 0)
