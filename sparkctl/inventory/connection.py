"""Ansible's connection variables, in all their spellings, as an `Endpoint`."""

import os
import re
import shlex
from typing import Any, Literal

from sparkctl.documents import suggestion
from sparkctl.inventory.scope import Scope
from sparkctl.inventory.variables import Port, Seconds
from sparkctl.transport.pipe import Become, Endpoint
from sparkctl.transport.ssh_args import parse_args

PASSWORD = ("ansible_password", "ansible_ssh_pass", "ansible_ssh_password")
BECOME_PASSWORD = (
    "ansible_become_password",
    "ansible_become_pass",
    "ansible_sudo_password",
    "ansible_sudo_pass",
)

_Connection = Literal["ssh", "paramiko", "local"]
_CONNECTIONS: dict[str, _Connection | None] = {
    "smart": None,
    "ssh": "ssh",
    "paramiko": "paramiko",
    "paramiko_ssh": "paramiko",
    "local": "local",
}
_PORT: Any = Port
_SECONDS: Any = Seconds
_UNSUPPORTED = {
    "ansible_private_key": "Put the key in a file, and set ansible_private_key_file.",
    "ansible_ssh_private_key": "Put the key in a file, and set ansible_private_key_file.",
    "ansible_private_key_passphrase": "Add the key to ssh-agent.",
    "ansible_ssh_private_key_passphrase": "Add the key to ssh-agent.",
    "ansible_ssh_pkcs11_provider": "Put -o PKCS11Provider=... in ansible_ssh_common_args.",
    "ansible_paramiko_proxy_command": "Put -o ProxyCommand=... in ansible_ssh_common_args.",
}


def endpoint(scope: Scope) -> Endpoint:
    connection = _connection(scope)
    python = scope.word("ansible_python_interpreter") or "auto"
    python = "python3" if re.fullmatch("auto(_legacy)?(_silent)?", python) else python
    if connection == "local":  # it logs in to nothing, so a group's SSH settings don't concern it
        return Endpoint(
            address=scope.host.name, connection="local", python=python, become=_become(scope)
        )
    for name, hint in _UNSUPPORTED.items():
        if scope.find(name):
            raise scope.error(name, "is not supported", hint)
    _require_value(scope, "ssh", "ansible_ssh_executable")
    plugins = ("", "ssh_", "paramiko_") if connection == "paramiko" else ("", "ssh_")

    def spellings(option: str) -> list[str]:
        return [f"ansible_{plugin}{option}" for plugin in plugins]

    login, _, address = (scope.word(*spellings("host")) or scope.host.name).rpartition("@")
    # As with ssh, a user that the inventory sets outranks one before the @.
    user_is_set = any(name in scope.host.vars for name in spellings("user"))
    user = login if login and not user_is_set else scope.word(*spellings("user"))
    key_file = scope.word(*spellings("private_key_file"))
    forced_user, forced_port = _login_options(scope)
    checks_keys = scope.typed(bool, True, *spellings("host_key_checking"))
    return Endpoint(
        address=address,
        connection=connection,
        port=forced_port or scope.typed(_PORT, None, *spellings("port")),
        user=forced_user or user,
        password=scope.text(*PASSWORD, *spellings("pass")[2:], *spellings("password")[2:]),
        private_key_file=os.path.expanduser(key_file) if key_file else None,
        ssh_args=(  # In Ansible's order. ssh keeps an option's first value.
            *_ssh_args(scope, "ansible_ssh_args"),
            *(() if checks_keys else ("-o", "StrictHostKeyChecking=no")),
            *_ssh_args(scope, "ansible_ssh_common_args"),
            *_ssh_args(scope, "ansible_ssh_extra_args"),
        ),
        python=python,
        become=_become(scope),
        timeout=scope.typed(_SECONDS, Endpoint.timeout, *spellings("timeout")),
    )


def _connection(scope: Scope) -> _Connection | None:
    name = _short(scope.word("ansible_connection") or "smart")
    if name not in _CONNECTIONS:
        hint = suggestion(name, _CONNECTIONS) or "Use ssh, paramiko or local."
        raise scope.error("ansible_connection", f"is {name!r}, which is not supported", hint)
    return _CONNECTIONS[name]


def _ssh_args(scope: Scope, name: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(scope.text(name) or ""))
    except ValueError as error:
        raise scope.error(name, f"can't be split into words: {str(error).lower()}") from None


def _login_options(scope: Scope) -> tuple[str | None, int | None]:
    """A user and a port in `ansible_ssh_args`. Ansible puts those first, so they win."""
    options = parse_args(_ssh_args(scope, "ansible_ssh_args"))
    first = {option.keyword: option for option in reversed(options)}
    user, port = ("".join(first[key].words()) if key in first else "" for key in ("user", "port"))
    return user or None, int(port) if port.isdecimal() else None


def _become(scope: Scope) -> Become | None:
    if scope.typed(bool, False, "ansible_su"):
        raise scope.error("ansible_su", "is not supported", "Use sudo: set ansible_become.")
    if not scope.typed(bool, False, "ansible_sudo", "ansible_become"):
        return None
    _require_value(scope, "sudo", "ansible_become_method")
    _require_value(scope, "sudo", "ansible_become_exe", "ansible_sudo_exe")
    flags = scope.find("ansible_become_flags", "ansible_sudo_flags")
    if flags and not set((scope.text(flags) or "").split()) <= {"-H", "-S", "-n"}:
        raise scope.error(flags, "is not supported", "Remove it for this host.")
    user = scope.word("ansible_become_user", "ansible_sudo_user") or Become.user
    return Become(user=user, password=scope.text(*BECOME_PASSWORD))


def _require_value(scope: Scope, only: str, *spellings: str) -> None:
    name, value = scope.find(*spellings), _short(scope.text(*spellings) or only)
    if name and value not in (only, f"/usr/bin/{only}"):
        raise scope.error(name, f"is {value!r}, but only {only} is supported")


def _short(plugin: str) -> str:
    return re.sub(r"^ansible\.(builtin|legacy)\.", "", plugin)
