"""inventory/sandbox.yml, which is the sandbox's only as long as it begins with the heading."""

import os
import shlex
import sys
from collections.abc import Mapping

import yaml

from sparkctl.errors import BadInput, Refused
from sparkctl.inventory import load_inventory
from sparkctl.sandbox.host import SandboxHost
from sparkctl.sandbox.layout import SandboxPaths, SandboxRecord
from sparkctl.sandbox.ssh_setup import ADDRESS

_HEADING = "# Written by `sparkctl sandbox up`, and removed by `sparkctl sandbox down`."


def host_variables(layout: SandboxPaths, host: SandboxHost, ssh_port: int) -> dict[str, object]:
    """All on the host, where they outrank a group's and reach no real host in `lab`."""
    ssh_args = ["-F", os.devnull, "-o", f'UserKnownHostsFile="{layout.known_hosts}"']
    return {
        "ansible_host": ADDRESS,
        "ansible_port": ssh_port,
        "ansible_user": "sandbox",
        "ansible_become": False,
        "ansible_ssh_private_key_file": str(layout.client_key),
        "ansible_ssh_common_args": shlex.join([*ssh_args, "-o", "IdentitiesOnly=yes"]),
        "ansible_host_key_checking": True,
        "ansible_ssh_args": "",  # ansible.cfg may name a jump host in either.
        "ansible_ssh_extra_args": "",
        "ansible_python_interpreter": str(host.python),
        "ansible_timeout": 60,  # Its neighbours' servers may be taking every core.
        **host.variables(),
    }


def write(layout: SandboxPaths, hosts: Mapping[str, Mapping[str, object]]) -> None:
    groups = {"lab": {"children": {"sandbox": {"hosts": hosts}}}}
    text = yaml.safe_dump(groups, sort_keys=False, allow_unicode=True, width=sys.maxsize)
    layout.inventory.parent.mkdir(exist_ok=True)
    layout.inventory.write_text(f"{_HEADING}\n{text}", encoding="utf-8")


def require_ours_or_absent(layout: SandboxPaths) -> None:
    if os.path.lexists(layout.inventory) and not _is_ours(layout):
        raise Refused(
            f"{layout.inventory} was not written by `sparkctl sandbox up`",
            "Give that file another name.",
        )


def remove(layout: SandboxPaths) -> None:
    if _is_ours(layout):
        layout.inventory.unlink()


def _is_ours(layout: SandboxPaths) -> bool:
    return layout.inventory.is_file() and _HEADING.encode() in layout.inventory.read_bytes()[:200]


def selecting_arguments(layout: SandboxPaths, record: SandboxRecord) -> str:
    """What makes a command in this project reach the sandbox's hosts, and no real one."""
    try:
        inventory = load_inventory((), layout.project)
        for group in ("lab", "sandbox"):
            if {host.name for host in inventory.select(group)} == {h.name for h in record.hosts}:
                return f"--hosts {group}"
    except BadInput:
        pass
    return f"-i {layout.inventory.relative_to(layout.project)} --hosts lab"
