"""How a running container was made, in a play's terms, and what has been installed in it since."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import docker, durable
from ..docker import images, layers
from ..hashing import digest
from ..redaction import is_secret
from .findings import ContainerSetup

_INSTALLED = re.compile(r".*/(site|dist)-packages/.+|/var/lib/dpkg/status|/usr/local/s?bin/.+")
_BYTECODE = re.compile(r".*/__pycache__(/.*)?")
_WORKSHOP = "sparkctl-adopt"
_DEFAULT_SHM_BYTES = 64 << 20
_OPTIONS = {
    "CapAdd": "--cap-add",
    "CapDrop": "--cap-drop",
    "GroupAdd": "--group-add",
    "ExtraHosts": "--add-host",
    "Dns": "--dns",
    "PidMode": "--pid",
    "Memory": "--memory",
    "MemorySwap": "--memory-swap",
    "CpusetCpus": "--cpuset-cpus",
    "PidsLimit": "--pids-limit",
}
_NOT_CARRIED = ("Links", "VolumesFrom", "Sysctls", "ReadonlyRootfs", "UsernsMode", "CgroupParent")


def changed_files(container: docker.Container) -> list[str]:
    """Docker also lists the folders above each change."""
    paths = docker.changed_paths(container)
    folders = set(map(os.path.dirname, paths))
    return [path for path in paths if path not in folders and not _BYTECODE.fullmatch(path)]


def installed(changed: Sequence[str], named: Sequence[str]) -> list[str]:
    """Those that a new container would miss: packages, and what the server's arguments name."""
    paths = {os.path.normpath(word) for word in named if word.startswith("/") and word != "/"}
    return [path for path in changed if _INSTALLED.fullmatch(path) or path in paths]


def describe(
    details: Mapping[str, Any], uid: int, installs: Sequence[str], state_dir: Path
) -> ContainerSetup:
    name, image = details["Name"].lstrip("/"), details["Config"]["Image"]
    named = docker.find_image(image)
    is_same = named is not None and named.id == details["Image"] and not installs
    repository = re.sub(r"[^a-z0-9]+", "-", f"adopted-{name.lower()}").strip("-")
    host = details["HostConfig"]
    mounts = [each for each in details["Mounts"] if each["Type"] in ("bind", "volume")]
    return ContainerSetup(
        image=image if is_same else f"{repository}:{details['Id'][:12]}",
        is_saved=not is_same,
        installs=tuple(installs),
        mounts=tuple(sorted(map(_mount, mounts))),
        options=(
            *_options(host),
            *(_security_option(each, state_dir) for each in host.get("SecurityOpt") or ()),
            *[f"--user={details['Config']['User'] or uid}"] * bool(uid),
        ),
        network=tuple(_network(details)),
        restart_policy=host["RestartPolicy"]["Name"] or "no",
        not_carried=tuple(key for key in _NOT_CARRIED if host.get(key)),
    )


def originals(
    container: docker.Container, python: str, root: str, paths: Sequence[str]
) -> dict[str, bytes | None]:
    """Those files as its image has them."""
    found: dict[str, bytes | None] = {}
    if paths:
        with layers.draft(_WORKSHOP, container.image, python):
            pristine = docker.require(_WORKSHOP)
            for path in paths:
                with docker.open_file(pristine, f"{root}/{path}") as opened:
                    found[path] = opened[1].read() if opened else None
    return found


def save(
    container: docker.Container,
    setup: ContainerSetup,
    python: str,
    root: str,
    unpatched: Mapping[str, bytes | None],
) -> None:
    """Make `setup.image`, without the edits that a patch set will carry. Nothing is paused."""
    base = docker.require_image(container.image)
    if not setup.installs:
        images.add_tag(base, setup.image)  # its name has moved on to another build
        return
    # Docker adds the container's variables to the image's, so a secret must be set to nothing.
    own = [entry.partition("=") for entry in container.env]
    blanked = [f"{name}=" for name, _, value in own if is_secret(name, value)]
    env = [*base.configuration.get("Env", ()), *blanked]
    images.commit(container.id, {"Entrypoint": [], **base.configuration, "Env": env}, setup.image)
    # Always a second layer, since the first one's record also holds the container's own settings.
    with layers.draft(_WORKSHOP, setup.image, python) as draft:
        draft.run("save the container", {"op": "patch", "root": root, "files": unpatched})
        draft.commit(setup.image)


def _mount(mount: Mapping[str, Any]) -> str:
    source = mount["Name"] if mount["Type"] == "volume" else mount["Source"]
    return f"{source}:{mount['Destination']}" + ":ro" * (not mount["RW"])


def _options(host: Mapping[str, Any]) -> Iterator[str]:
    yield from ["--privileged"] * host["Privileged"]
    if host["IpcMode"] == "host":
        yield "--ipc=host"
    elif host["ShmSize"] != _DEFAULT_SHM_BYTES:
        yield f"--shm-size={host['ShmSize'] >> 20}m"
    for key, option in _OPTIONS.items():
        values = host.get(key) or []
        yield from (f"{option}={it}" for it in (values if isinstance(values, list) else [values]))
    if host["Runtime"] != "runc":
        yield f"--runtime={host['Runtime']}"
    if host.get("NanoCpus"):
        yield f"--cpus={host['NanoCpus'] / 1e9:g}"
    yield from (f"--ulimit={it['Name']}={it['Soft']}:{it['Hard']}" for it in host["Ulimits"] or ())
    for path, how in (host.get("Tmpfs") or {}).items():
        yield f"--tmpfs={path}:{how}".rstrip(":")
    for device in host["Devices"] or ():
        yield f"--device={device['PathOnHost']}:{device['PathInContainer']}"
    for request in host["DeviceRequests"] or ():
        if request["Driver"] == "cdi":
            yield from (f"--device={name}" for name in request["DeviceIDs"])
        elif request["DeviceIDs"]:
            yield f'--gpus="device={",".join(request["DeviceIDs"])}"'
        else:
            yield f"--gpus={'all' if request['Count'] < 0 else request['Count']}"


def _security_option(setting: str, state_dir: Path) -> str:
    """Docker reports a seccomp profile by its content, and takes it only from a file."""
    if setting.startswith("seccomp={"):
        profile = setting.removeprefix("seccomp=").encode()
        file = state_dir / f"seccomp-{digest(profile)[:12]}.json"
        durable.make_folder(state_dir)
        durable.write(file, profile)
        setting = f"seccomp={file}"
    return f"--security-opt={setting}"


def _network(details: Mapping[str, Any]) -> Iterator[str]:
    """Nothing for the host's own network."""
    host = details["HostConfig"]
    if host["NetworkMode"] == "host":
        return
    for name, network in list(details["NetworkSettings"]["Networks"].items())[:1]:
        yield f"--network={name}"
        # Other containers, such as a chat page's, find the server by these.
        aliases = {details["Name"].lstrip("/"), *(network.get("Aliases") or ())}
        aliases.discard(details["Id"][:12])
        yield from (f"--network-alias={alias}" for alias in sorted(aliases) if name != "bridge")
    for port, bindings in (host["PortBindings"] or {}).items():
        for binding in bindings or ():
            address = f"[{binding['HostIp']}]" if ":" in binding["HostIp"] else binding["HostIp"]
            yield f"--publish={address}:{binding['HostPort']}:{port}".replace("=:", "=")
