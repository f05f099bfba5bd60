"""The settings in ansible.cfg, and in Ansible's environment variables, that bear on sparkctl."""

import configparser
import os
import re
import stat
from dataclasses import dataclass
from pathlib import Path

from sparkctl.documents import Place, Table, read_text

_IGNORED_SUFFIXES = ".pyc,.pyo,.swp,.bak,~,.rpm,.md,.txt,.rst,.orig,.cfg,.retry"
_EXAMPLES = r"^examples$|\.example$"

# Each variable's keys in ansible.cfg and its environment variables. The last that is set counts.
_CONNECTION_DEFAULTS = {
    "ansible_connection": ("defaults.transport", "ANSIBLE_TRANSPORT"),
    "ansible_user": ("defaults.remote_user", "ANSIBLE_REMOTE_USER"),
    "ansible_port": ("defaults.remote_port", "ANSIBLE_REMOTE_PORT"),
    "ansible_private_key_file": ("defaults.private_key_file", "ANSIBLE_PRIVATE_KEY_FILE"),
    "ansible_timeout": (
        *("defaults.timeout", "ssh_connection.timeout"),
        *("ANSIBLE_TIMEOUT", "ANSIBLE_SSH_TIMEOUT"),
    ),
    "ansible_host_key_checking": (
        *("defaults.host_key_checking", "ssh_connection.host_key_checking"),
        *("ANSIBLE_HOST_KEY_CHECKING", "ANSIBLE_SSH_HOST_KEY_CHECKING"),
    ),
    "ansible_python_interpreter": ("defaults.interpreter_python", "ANSIBLE_PYTHON_INTERPRETER"),
    "ansible_ssh_executable": ("ssh_connection.ssh_executable", "ANSIBLE_SSH_EXECUTABLE"),
    "ansible_ssh_args": ("ssh_connection.ssh_args", "ANSIBLE_SSH_ARGS"),
    "ansible_ssh_common_args": ("ssh_connection.ssh_common_args", "ANSIBLE_SSH_COMMON_ARGS"),
    "ansible_ssh_extra_args": ("ssh_connection.ssh_extra_args", "ANSIBLE_SSH_EXTRA_ARGS"),
    "ansible_ssh_pkcs11_provider": ("ssh_connection.pkcs11_provider", "ANSIBLE_PKCS11_PROVIDER"),
    "ansible_become": ("privilege_escalation.become", "ANSIBLE_BECOME"),
    "ansible_become_user": (
        *("privilege_escalation.become_user", "sudo_become_plugin.user"),
        *("ANSIBLE_BECOME_USER", "ANSIBLE_SUDO_USER"),
    ),
    "ansible_become_method": ("privilege_escalation.become_method", "ANSIBLE_BECOME_METHOD"),
    "ansible_become_exe": ("privilege_escalation.become_exe", "ANSIBLE_BECOME_EXE"),
    "ansible_become_flags": ("privilege_escalation.become_flags", "ANSIBLE_BECOME_FLAGS"),
}


@dataclass(frozen=True)
class Config:
    inventory: list[str]
    machine_wide: bool
    """Whether `inventory` comes from ~/.ansible.cfg or /etc."""
    ignored: re.Pattern[str]
    """Names to pass over in an inventory folder."""
    deep: bool
    """`hash_behaviour = merge`."""
    defaults: Table
    """Connection variables that every other source overrides."""


def read_config(project: Path) -> Config:
    chosen = _first_file(_chosen_paths(project))
    settings = _Settings(chosen or _first_file(["~/.ansible.cfg", "/etc/ansible/ansible.cfg"]))
    defaults = Table()
    for variable, names in _CONNECTION_DEFAULTS.items():
        value, place = settings.get(*names)
        if value:
            defaults.put(variable, value, place)
    merging, _ = settings.get("defaults.hash_behaviour", "ANSIBLE_HASH_BEHAVIOUR")
    return Config(
        inventory=_inventory(settings, project),
        machine_wide=not (chosen or os.environ.get("ANSIBLE_INVENTORY")),
        ignored=_ignored(settings),
        deep=merging == "merge",
        defaults=defaults,
    )


class _Settings:
    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._sections = _sections(path) if path else {}

    def get(self, *names: str) -> tuple[str, Place]:
        """The last that is set, of keys such as `defaults.timeout` and environment variables."""
        for name in reversed(names):
            section, is_key, key = name.partition(".")
            if not is_key and os.environ.get(name):
                return os.environ[name], Place(f"${name}")
            if value := _unquoted(self._sections.get(section, {}).get(key, "")):
                return value, Place(str(self.path))
        return "", Place(str(self.path))


def _sections(path: Path) -> dict[str, dict[str, str]]:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=";")
    try:
        parser.read_string(read_text(path))
    except configparser.Error as error:
        line = getattr(error, "lineno", None) or getattr(error, "errors", [[None]])[0][0]
        hint = "It holds [section] headings and 'key = value' lines, each only once."
        raise Place(str(path), line).error("not a valid Ansible configuration", hint) from None
    return {name: dict(section) for name, section in parser.items()}


def _chosen_paths(project: Path) -> list[str]:
    candidates = [os.environ.get("ANSIBLE_CONFIG", "")]
    if candidates[0]:
        candidates.append(os.path.join(candidates[0], "ansible.cfg"))
    # Like Ansible, distrust a folder where anyone could have put a configuration.
    if project.is_dir() and not project.stat().st_mode & stat.S_IWOTH:
        candidates.append(str(project / "ansible.cfg"))
    return candidates


def _first_file(candidates: list[str]) -> Path | None:
    return next(map(Path, filter(os.path.isfile, map(os.path.expanduser, candidates))), None)


def _inventory(settings: _Settings, project: Path) -> list[str]:
    value, _ = settings.get("defaults.inventory", "ANSIBLE_INVENTORY")
    from_file = settings.path and not os.environ.get("ANSIBLE_INVENTORY")
    base = settings.path.parent if settings.path and from_file else project
    return [str(base / os.path.expanduser(os.path.expandvars(each))) for each in _listed(value)]


def _ignored(settings: _Settings) -> re.Pattern[str]:
    suffixes, _ = settings.get("defaults.inventory_ignore_extensions", "ANSIBLE_INVENTORY_IGNORE")
    patterns, place = settings.get(
        "defaults.inventory_ignore_patterns", "ANSIBLE_INVENTORY_IGNORE_REGEX"
    )
    rules = [r"^\.|^(group_vars|host_vars|vars_plugins)$", _EXAMPLES, *_listed(patterns)]
    rules += [f"{re.escape(suffix)}$" for suffix in _listed(suffixes or _IGNORED_SUFFIXES)]
    try:
        return re.compile("|".join(rules))
    except re.error as error:
        raise place.error(f"inventory_ignore_patterns: {error.msg}") from None


def _listed(value: str) -> list[str]:
    return [_unquoted(each.strip()) for each in value.split(",") if each.strip()]


def _unquoted(value: str) -> str:
    quoted = re.fullmatch(r"'([^']*)'|\"([^\"]*)\"", value)
    return value[1:-1] if quoted else value
