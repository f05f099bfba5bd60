"""The vLLM service of a Compose file."""

import io
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import dotenv
import pydantic

from sparkctl.adopt import arguments, shell
from sparkctl.adopt.draft import PlayDraft
from sparkctl.agent.redaction import is_secret
from sparkctl.documents import Place, parse_yaml, read_text, suggestion, validate
from sparkctl.errors import BadInput, Refused
from sparkctl.inventory.references import reference

_DOCKER_OPTIONS = {
    "shm_size": "--shm-size",
    "ipc": "--ipc",
    "pid": "--pid",
    "user": "--user",
    "mem_limit": "--memory",
    "memswap_limit": "--memory-swap",
    "cpuset": "--cpuset-cpus",
    "cap_add": "--cap-add",
    "cap_drop": "--cap-drop",
    "security_opt": "--security-opt",
    "group_add": "--group-add",
    "devices": "--device",
    "extra_hosts": "--add-host",
    "dns": "--dns",
    "tmpfs": "--tmpfs",
}
# sparkctl does the job of each of these for every container that it runs.
_ALREADY_DONE = {
    *("container_name", "restart", "healthcheck", "logging", "pull_policy"),
    *("init", "tty", "stdin_open", "expose", "profiles"),
    *("runtime=nvidia", "gpus=all", "network_mode=host", "network_mode=bridge"),
}
_MOST_NESTED = 10
_LARGEST_FILE = 4 << 20


def _entries(value: object) -> list[Any]:
    if isinstance(value, dict):
        return [name if item is None else f"{name}={_text(item)}" for name, item in value.items()]
    return value if isinstance(value, list) else [] if value is None else [value]


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _words(value: object) -> object:
    if isinstance(value, str):
        return shlex.split(value)
    return [*map(_text, value)] if isinstance(value, list) else value


Entries = Annotated[list[Any], pydantic.BeforeValidator(_entries)]
Words = Annotated[list[str] | None, pydantic.BeforeValidator(_words)]


class ComposeService(pydantic.BaseModel, extra="allow"):
    image: str | None = None
    entrypoint: Words = None
    command: Words = None
    environment: Entries = []
    env_file: Entries = []
    volumes: Entries = []
    ports: Entries = []
    ulimits: dict[str, Any] | None = None
    privileged: bool = False
    deploy: dict[str, Any] | None = None


def is_compose_file(data: Mapping[str, Any]) -> bool:
    return "services" in data


def read_compose_file(path: Path, data: dict[str, Any], settings: Mapping[str, str]) -> PlayDraft:
    """`settings` choose the `service`, and give variables as a `.env` file does."""
    draft = PlayDraft(origin=path.name)
    services = _services(path, data)
    name = _choose_service(path, services, settings.get("service"))
    variables = _Variables(path.parent, settings, draft)
    written = variables.interpolate(_extended(path, services, name))
    service = validate(written, ComposeService, Place(str(path)), f"services.{name}")
    if not service.image:
        raise Refused(f"{path}: {name} has no `image`", "Give the image that it builds a name.")
    draft.image = service.image
    _take_environment(service, path.parent, variables, draft)
    if not draft.take_command(_command_line(service) or ["true"]):
        hint = "`sparkctl adopt --hosts HOST,` reads the server while it runs."
        raise Refused(f"{path}: {name} does not show a `vllm serve` command", hint)
    _take_ports(service, draft)
    _take_volumes(service, path, data, draft)
    _take_options(service, draft)
    draft.left_out += [f"the service {other}" for other in services if other != name]
    draft.left_out += ["include: other Compose files are not read"] * ("include" in data)
    if beside := sorted(path.parent.glob(f"{path.stem}.override.y*ml")):
        draft.left_out.append(f"{beside[0].name}: adopt what `docker compose config` prints")
    return draft


class _Variables:
    """What `${NAME}` finds: --set, the environment, then `.env`. Secrets stay references."""

    def __init__(self, folder: Path, settings: Mapping[str, str], draft: PlayDraft) -> None:
        from_file = _env_file(folder / ".env") if (folder / ".env").is_file() else {}
        self._values = from_file | dict(os.environ) | dict(settings)
        self._draft = draft

    def get(self, name: str) -> str | None:
        value = self._values.get(name)
        return reference(name) if value and is_secret(name, value) else value

    def unset(self, name: str) -> str:
        if is_secret(name, ""):
            return reference(name)
        self._draft.left_out.append(f"${name}: it is not set, so it is empty; see --set")
        return ""

    def interpolate(self, value: object) -> object:
        if isinstance(value, dict):
            return {key: self.interpolate(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.interpolate(item) for item in value]
        return shell.interpolate(value, self.get, self.unset) if isinstance(value, str) else value


def _services(path: Path, data: object) -> dict[str, dict[str, Any]]:
    services = data.get("services") if isinstance(data, dict) else None
    return validate(services, dict[str, dict[str, Any]], Place(str(path), 1), "services")


def _choose_service(path: Path, services: Mapping[str, Any], wanted: str | None) -> str:
    if wanted is None:
        found = [name for name in services if _mentions_vllm(_extended(path, services, name))]
        if len(found) == 1:
            return found[0]
        fault = f"has {len(found) or 'no'} services that run vLLM"
        raise BadInput(f"{path} {fault}", f"Choose with --set service=: {', '.join(services)}.")
    if wanted not in services:
        hint = suggestion(wanted, services) or f"It has: {', '.join(services)}."
        raise BadInput(f"{path} has no service {wanted!r}", hint)
    return wanted


def _mentions_vllm(service: Mapping[str, Any]) -> bool:
    command = f"{service.get('entrypoint')} {service.get('command')}"
    starts_it = re.search(r"vllm\W+serve\b|vllm\.entrypoints", command)
    return bool(starts_it) or "vllm" in str(service.get("image")).lower()


def _extended(path: Path, services: Mapping[str, Any], name: str, depth: int = 0) -> dict[str, Any]:
    """The service, over the one that it `extends`."""
    if name not in services or depth == _MOST_NESTED:
        raise BadInput(f"{path}: `extends` names {name!r}, which is missing or extends itself")
    own = dict(services[name])
    base = own.pop("extends", None)
    if base is None:
        return own
    base = base if isinstance(base, dict) else {"service": base}
    if "file" in base:
        path = path.parent / str(base["file"])
        services = _services(path, parse_yaml(read_text(path), str(path)))
    merged = _extended(path, services, str(base.get("service")), depth + 1)
    for key, value in own.items():
        adds = key in ("environment", "env_file", "volumes", "ports", "cap_add", "devices")
        merged[key] = [*_entries(merged.get(key)), *_entries(value)] if adds else value
    return merged


def _env_file(path: Path) -> dict[str, str]:
    values = dotenv.dotenv_values(stream=io.StringIO(read_text(path)))
    return {name: value for name, value in values.items() if value is not None}


def _take_environment(
    service: ComposeService, folder: Path, variables: _Variables, draft: PlayDraft
) -> None:
    for entry in service.env_file:
        file = entry if isinstance(entry, dict) else {"path": entry}
        path = folder / os.path.expanduser(str(file.get("path")))
        if path.is_file():
            draft.env |= _env_file(path)
        elif file.get("required", True):
            draft.left_out.append(f"the variables of {path}: there is no such file here")
    for name, equals, value in (str(entry).partition("=") for entry in service.environment):
        passed_on = variables.get(name)
        if equals or passed_on is not None:
            draft.env[name] = value if equals else passed_on or ""
        elif is_secret(name, ""):
            draft.env[name] = reference(name)
        else:
            draft.left_out.append(f"env.{name}: it is passed on, and not set here; see --set")


def _command_line(service: ComposeService) -> list[str]:
    """vLLM's own images have `vllm serve` for an entrypoint, and NVIDIA's run their arguments."""
    command = service.command or []
    if service.entrypoint is not None:
        return [*filter(None, service.entrypoint), *command]
    names_a_program = arguments.after_program(command) is not None or (
        command and os.path.basename(command[0]) in ("sh", "bash")
    )
    return command if names_a_program or not command else ["vllm", "serve", *command]


def _take_ports(service: ComposeService, draft: PlayDraft) -> None:
    """sparkctl uses the host's network, so the server itself listens where Docker published it."""
    inside = arguments.value_of(draft.args, "--port") or "8000"
    is_on_host = (service.model_extra or {}).get("network_mode") == "host"
    host = arguments.value_of(draft.args, "--host")
    if is_on_host and not host and arguments.value_of(draft.args, "--config"):
        host = "127.0.0.1"  # Every address might be more than that file allows.
        draft.left_out.append("the `host` and `port` in its --config file: put them in `args`")
    outside = (host or "0.0.0.0", inside) if is_on_host else None
    for entry in [] if is_on_host else service.ports:
        if isinstance(entry, dict):
            address, port, target = (
                str(entry.get(k, "")) for k in ("host_ip", "published", "target")
            )
        else:
            address, port, target = ["", "", *str(entry).removesuffix("/tcp").rsplit(":", 2)][-3:]
        if target == inside and port.isdecimal() and outside is None:
            outside = (address.strip("[]") or "0.0.0.0", port)
        else:
            draft.left_out.append(f"the port {entry}: only the server's own is kept")
    address, port = outside or ("127.0.0.1", inside)
    if outside is None:
        draft.notes.append("its port was not published, so it listens only on 127.0.0.1")
    draft.listen_on(address, port)


def _take_volumes(
    service: ComposeService, path: Path, data: Mapping[str, Any], draft: PlayDraft
) -> None:
    folder = path.resolve().parent
    mounts = {}
    for entry in service.volumes:
        if isinstance(entry, dict):
            source, target = str(entry.get("source", "")), str(entry.get("target"))
            mode = "ro" if entry.get("read_only") else ""
        else:
            source, _, rest = str(entry).partition(":")
            target, _, mode = rest.partition(":")
        if not (source and target):
            draft.left_out.append(f"the volume {entry}: it has no source")
            continue
        if source.startswith("."):
            source = os.path.normpath(folder / source)
            if (
                os.path.isfile(source)
                and target in draft.values()
                and os.path.getsize(source) <= _LARGEST_FILE
                and draft.take_file(target.lstrip("/"), Path(source).read_bytes())
            ):
                draft.replace_path(target, target.lstrip("/"))
                continue
            draft.notes.append(f"each host needs {source}, which lies beside {path.name} here")
        elif not source.startswith(("/", "~")):
            source = _volume_name(source, data, folder)
        mounts[target] = f"{source}:{target}" + ":ro" * ("ro" in mode.split(","))
    draft.mounts += mounts.values()


def _volume_name(name: str, data: Mapping[str, Any], folder: Path) -> str:
    """As Docker knows it, so that the weights in it are found again."""
    volumes = data.get("volumes")
    volume = volumes.get(name) if isinstance(volumes, dict) else None
    if isinstance(volume, dict) and (volume.get("name") or volume.get("external")):
        return str(volume.get("name", name))
    project = data.get("name") or re.sub(r"[^a-z0-9_-]", "", folder.name.lower()).lstrip("_-")
    return f"{project}_{name}"


def _take_options(service: ComposeService, draft: PlayDraft) -> None:
    draft.docker_options += ["--privileged"] * service.privileged
    for name, limit in (service.ulimits or {}).items():
        limits = f"{limit.get('soft')}:{limit.get('hard')}" if isinstance(limit, dict) else limit
        draft.docker_options.append(f"--ulimit={name}={limits}")
    if re.search(r"'(limits|device_ids|replicas)'", str(service.deploy)):
        draft.left_out.append("deploy: the container gets all GPUs, and no limits")
    for key, value in (service.model_extra or {}).items():
        if key in _DOCKER_OPTIONS:
            draft.docker_options += [f"{_DOCKER_OPTIONS[key]}={each}" for each in _entries(value)]
        elif not {key, f"{key}={value}"} & _ALREADY_DONE and not key.startswith("x-"):
            draft.left_out.append(f"{key}: a play has no such key")
