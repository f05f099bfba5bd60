"""Turns a server that was found running into inventory variables."""

import posixpath
import re
import shlex
import sys
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import urlsplit

import yaml

from sparkctl.agent.discovery.commandline import flag
from sparkctl.agent.discovery.findings import Compose, Container, Server, Unit
from sparkctl.agent.redaction import redact
from sparkctl.agent.settings import Launch
from sparkctl.doctor.findings import Report, Suggestion
from sparkctl.inventory import Target
from sparkctl.inventory.references import reference, with_lookups

# Left undefined, it stops the inventory from loading; a made-up command would stop the server.
_UNKNOWN_START = "{{ vllm_launch_command }}"
# sparkrun makes up the middle of the name anew for each launch.
_SPARKRUN_NAME = re.compile(r"^sparkrun_.+_(solo|head|worker|node_\d+)$")
_AS_ROOT = "Run doctor again with `-e ansible_become=true`."
_MOD_NOTE = "Have the launcher run sparkctl's mod folder before any other: see docs/launchers.md."


def suggest(server: Server, user: str, launches: Sequence[Launch]) -> Suggestion:
    """`user` is the one that sparkctl runs as on the host, and `launches` the inventory's."""
    summary = f"{server.url}: {_style(server)}"
    if any(is_described(server, launch) for launch in launches):
        return Suggestion(summary, {}, [], in_inventory=True)
    if server.doubt:
        return Suggestion(summary, {}, [f"{server.doubt[0].upper()}{server.doubt[1:]}.", _AS_ROOT])
    service, notes = _service(server)
    variables: dict[str, Any] = become_for(server, user)
    variables |= {"vllm_python": server.python, "vllm_url": server.url}
    if "VLLM_API_KEY" in server.env:
        variables["vllm_api_key"] = reference("VLLM_API_KEY")
    variables["vllm_service"] = service
    if server.rank is not None:
        variables |= {"vllm_cluster": "cluster", "vllm_rank": server.rank}
        notes.append("Give all ranks of this server one vllm_cluster name, used by no other.")
    if flag(server.argv, "--distributed-executor-backend") == "ray":
        notes.append("Its Ray workers on other hosts are not found: add them as further ranks.")
    looked_up = {variables.get("vllm_api_key"), *service.get("env", {}).values()}
    if needed := [name for name in server.env if reference(name) in looked_up]:
        notes.append(f"Secrets were left out: export {', '.join(needed)} where sparkctl runs.")
    variables = with_lookups(variables)
    if service["kind"] == "command" and "start" not in service:
        variables["vllm_service"]["start"] = _UNKNOWN_START
        notes.append("Set vllm_launch_command to the line of shell that starts it.")
    if not server.is_ours:
        notes.insert(0, "`sparkctl adopt` takes it over as it runs, with a way back to it.")
    return Suggestion(summary, variables, notes)


def inventory_lines(targets: Sequence[Target], reports: Sequence[Report]) -> str:
    """Empty when there is nothing to add. A host's second server becomes a host of its own."""
    hosts: dict[str, dict[str, Any]] = {}
    seen = set()
    for target, report in zip(targets, reports, strict=True):
        if not report.servers or machine_of(target) in seen:
            continue
        seen.add(machine_of(target))
        described = any(server.in_inventory for server in report.servers)
        new = [server for server in report.servers if server.variables]
        for number, server in enumerate(new, start=1 + described):
            name = host_name(target.name)
            name += f"-{number}" * (number > 1)
            while name in hosts:
                name += "-again"
            hosts[name] = connection_of(target, name) | server.variables
            if number > 1 and "image" in (service := server.variables["vllm_service"]):
                # By default a machine has one mod folder, which can hold only one release.
                mod_dir = f"{target.launch.state_dir}/mod-{name}"
                hosts[name]["vllm_service"] = service | {"mod_dir": mod_dir}
    if not hosts:
        return ""
    return yaml.safe_dump({"all": {"hosts": hosts}}, sort_keys=False, width=sys.maxsize)


def machine_of(target: Target) -> tuple[str, int | None]:
    endpoint = target.endpoint
    return ("", None) if endpoint.connection == "local" else (endpoint.address, endpoint.port)


def connection_of(target: Target, name: str) -> dict[str, Any]:
    """What it took to reach the host, but for passwords and SSH's own arguments."""
    endpoint = target.endpoint
    is_local = endpoint.connection == "local"
    become = endpoint.become
    variables = {
        "ansible_connection": endpoint.connection,
        "ansible_host": None if is_local or endpoint.address == name else endpoint.address,
        "ansible_port": endpoint.port,
        "ansible_user": endpoint.user,
        "ansible_ssh_private_key_file": endpoint.private_key_file,
        "ansible_python_interpreter": None if endpoint.python == "python3" else endpoint.python,
        "ansible_become": bool(become),
        "ansible_become_user": become.user if become and become.user != "root" else None,
    }
    return {key: value for key, value in variables.items() if value}


def host_name(given: str) -> str:
    """For the inventory, from a name such as me@spark1."""
    return re.sub(r"[^\w.-]", "-", given.rpartition("@")[2], flags=re.ASCII)


def _style(server: Server) -> str:
    if server.container:
        return f"in the container {server.container.name}, from {server.container.image}"
    if server.unit:
        return f"the {'user' if server.unit.is_user else 'system'} unit {server.unit.name}"
    return f"pid {server.pid} of {server.user}" + ", started by sparkctl" * server.is_ours


def is_described(server: Server, launch: Launch) -> bool:
    """A server on the inventory's port, run in a way that the inventory's kind can manage."""
    service = launch.service
    if service is None and server.is_ours:
        return True
    if service is None or urlsplit(server.url).port != urlsplit(launch.url).port:
        return False
    if service.kind == "process":
        return server.is_ours
    if service.kind == "systemd":
        return bool(server.unit and server.unit.name in (service.unit, f"{service.unit}.service"))
    if service.kind == "container":
        return bool(server.container and server.container.name == service.name)
    if service.kind == "command" and service.container:
        return bool(server.container and fnmatchcase(server.container.name, service.container))
    return True


def become_for(server: Server, user: str) -> dict[str, Any]:
    if server.container:
        return {}
    owner = "root" if server.unit and not server.unit.is_user else server.user
    if owner == user:
        return {}
    return {"ansible_become": True} | ({} if owner == "root" else {"ansible_become_user": owner})


def unit_service(unit: Unit) -> dict[str, Any]:
    service = {"kind": "systemd", "unit": unit.name, "scope": "user" * unit.is_user}
    return _given(service | {"log_file": unit.log_file})


def _service(server: Server) -> tuple[dict[str, Any], list[str]]:
    if server.container:
        return _container(server, server.container)
    if server.unit:
        return unit_service(server.unit), []
    env = {
        name: reference(name) if value is None else value
        for name, value in server.env.items()
        if name.isidentifier()
    }
    process = {"kind": "process", "command": _command(server), "cwd": server.cwd, "env": env}
    note = "With these lines alone, a rollout refuses to stop a server that it did not start."
    return _given(process), [note] * (not server.is_ours)


def _container(server: Server, container: Container) -> tuple[dict[str, Any], list[str]]:
    pattern = _SPARKRUN_NAME.sub(r"sparkrun_*_\1", container.name)
    service = {"kind": "command", "container": pattern, "image": container.image}
    log = {"container_log": server.output_file or ""}
    if container.compose:
        return _given(service | _compose(container.compose) | log), [_MOD_NOTE]
    if container.is_throwaway or pattern != container.name:
        return _given(service | log), [_MOD_NOTE]
    service = {"kind": "container", "name": container.name}
    if container.runs_server:
        return _given(service | log), []
    command, notes = _by_exec(server, container)
    return service | {"command": command}, notes


def _by_exec(server: Server, container: Container) -> tuple[str, list[str]]:
    """With the folder and the variables that the user's shell in the container gave it."""
    added = {
        name: value
        for name, value in server.env.items()
        if name.isidentifier() and name not in container.inherited
    }
    words = [f"{name}={shlex.quote(value)}" for name, value in added.items() if value is not None]
    notes = []
    if secrets := [name for name, value in added.items() if value is None]:
        notes.append(f"Put {', '.join(secrets)} in the container's environment.")
    if server.cwd:
        words.insert(0, f"cd {shlex.quote(server.cwd)} &&")
    else:
        notes.append(f"`command` lacks any folder and variables that you gave it. {_AS_ROOT}")
    return " ".join([*words, _command(server)]), notes


def _compose(compose: Compose) -> dict[str, str]:
    command = ["docker-compose"] if compose.version.startswith("1.") else ["docker", "compose"]
    command += ["-p", compose.project]
    command += [word for file in compose.files for word in ("-f", file)]
    command += [word for file in compose.env_files for word in ("--env-file", file)]
    if posixpath.dirname(posixpath.join(compose.folder, compose.files[0])) != compose.folder:
        command += ["--project-directory", compose.folder]
    return {
        "cwd": compose.folder,
        "start": shlex.join([*command, "up", "-d", "--force-recreate", compose.service]),
        "stop": shlex.join([*command, "stop", compose.service]),
    }


def _command(server: Server) -> str:
    return shlex.join([server.python, *map(redact, server.argv[1:])])


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value}
