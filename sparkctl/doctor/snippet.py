"""The inventory file for the servers that were found and that the inventory lacks."""

import re
import sys
from collections.abc import Sequence
from typing import Any

import yaml

from sparkctl.doctor.report import Report
from sparkctl.inventory import Target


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
            name = re.sub(r"[^\w.-]", "-", target.name.rpartition("@")[2])
            name += f"-{number}" * (number > 1)
            while name in hosts:
                name += "-again"
            hosts[name] = _connection(target, name) | server.variables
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


def _connection(target: Target, name: str) -> dict[str, Any]:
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
