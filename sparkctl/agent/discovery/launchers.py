"""Tells which systemd unit or Docker container, if any, a process belongs to."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from .. import procfs
from ..errors import AgentError
from ..procfs import Process
from ..shell import run
from .findings import Compose, Container, Unit

_CONTAINER = re.compile(r"(?:docker[-/]|libpod-|cri-containerd-|crio-)([0-9a-f]{64})")
_WRAPPERS = {"sh", "bash", "dash", "zsh", "uv", "uvx", "pixi", "env", "sudo", "runuser", "timeout"}
_PYTHON_WRAPPERS = {"conda", "poetry", "pipenv"}


def container_id(process: Process) -> str | None:
    """None for the container that we are in ourselves, whose processes are plain ones to us."""
    ours, its = (
        _CONTAINER.search(" ".join(each.cgroups())) for each in (Process(os.getpid(), 0), process)
    )
    return its[1] if its and not (ours and ours[1] == its[1]) else None


def inspect(identifier: str) -> Mapping[str, Any]:
    result = run(["docker", "container", "inspect", identifier], 60)
    try:
        details: Mapping[str, Any] = json.loads(result.output)[0]
    except (ValueError, LookupError):
        said = result.output.removeprefix("[]").strip()[:300]
        raise AgentError(f"it is in the container {identifier[:12]}, but: {said}") from None
    return details


def environment_of(details: Mapping[str, Any]) -> dict[str, str]:
    return dict(pair.partition("=")[::2] for pair in details["Config"]["Env"] or ())


def container_of(process: Process, details: Mapping[str, Any]) -> Container:
    preset, actual = environment_of(details), process.environment()
    return Container(
        name=details["Name"].lstrip("/"),
        image=details["Config"]["Image"],
        is_throwaway=details["HostConfig"]["AutoRemove"],
        runs_server=any(each.pid == details["State"]["Pid"] for each in lineage(process)),
        compose=_compose(details["Config"].get("Labels") or {}),
        inherited=tuple(name for name in preset if actual.get(name) in (None, preset[name])),
        unit=_unit_that_runs(details),
    )


def published(details: Mapping[str, Any], port: int) -> tuple[str, int] | None:
    """Where the host reaches a port of a container that has a network of its own."""
    network = details["NetworkSettings"]
    for binding in (network.get("Ports") or {}).get(f"{port}/tcp") or ():
        return binding["HostIp"], int(binding["HostPort"])
    addresses = (each.get("IPAddress") for each in (network.get("Networks") or {}).values())
    return next(((address, port) for address in addresses if address), None)


def unit_of(process: Process, output_file: str | None) -> Unit | None:
    """The unit that exists to run it: never ssh.service or cron.service, which only hold it."""
    path = next((each for each in process.cgroups() if each.endswith(".service")), None)
    if path is None:
        return None
    inside = [each for each in lineage(process) if path in each.cgroups()]
    if not inside or not all(map(_is_wrapper, inside[1:])):
        return None
    name, is_user = os.path.basename(path), "/user@" in path
    argv = ["systemctl", "show", "--property=MainPID", "--value", *["--user"] * is_user]
    runtime = {"XDG_RUNTIME_DIR": f"/run/user/{os.geteuid()}"}
    main = run([*argv, "--", name], 60, runtime).output.strip()
    # Another user's manager won't answer us, but it tells the processes that it starts.
    if is_user and process.uid() != os.geteuid():
        main = inside[-1].environment().get("SYSTEMD_EXEC_PID", "")
    return Unit(name, is_user, output_file) if main == str(inside[-1].pid) else None


def _unit_that_runs(details: Mapping[str, Any]) -> str | None:
    """One whose `docker run` or `docker start` waits for the container."""
    name = details["Name"].lstrip("/")
    marks = {name, f"--name={name}", details["Config"]["Image"]}
    for client in procfs.processes():
        is_its = client.name == "docker" and marks & {*client.argv()}
        if is_its and {"run", "start"} & {*client.argv()} and (unit := unit_of(client, None)):
            return unit.name
    return None


def _compose(labels: Mapping[str, str]) -> Compose | None:
    def label(name: str) -> str:
        return labels.get(f"com.docker.compose.{name}", "")

    def paths(name: str) -> tuple[str, ...]:
        return tuple(filter(None, label(name).split(",")))

    # An image that Compose built has some of the labels, and `up` can't repeat a `compose run`.
    if not label("project.config_files") or label("oneoff") == "True":
        return None
    return Compose(
        project=label("project"),
        service=label("service"),
        folder=label("project.working_dir"),
        files=paths("project.config_files"),
        version=label("version"),
        env_files=paths("project.environment_file"),
    )


def _is_wrapper(process: Process) -> bool:
    return os.path.basename(process.argv()[0]) in _WRAPPERS or process.name in _PYTHON_WRAPPERS


def lineage(process: Process | None) -> Iterator[Process]:
    while process:
        yield process
        process = procfs.find(process.parent)
