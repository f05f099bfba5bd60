"""What the Fabric transport makes of an endpoint, its SSH arguments and ssh_config."""

import getpass
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from sparkctl.errors import BadInput
from sparkctl.transport.openssh import login_args
from sparkctl.transport.pipe import Endpoint
from sparkctl.transport.ssh_args import Option, parse_args
from sparkctl.transport.ssh_config import options_for

_SUPPORTED = {
    *("-F", "hostname", "port", "user", "connecttimeout", "compression", "forwardagent"),
    *("proxyjump", "proxycommand", "serveraliveinterval"),
    *("identityfile", "identitiesonly", "preferredauthentications"),
    *("passwordauthentication", "pubkeyauthentication"),
    *("stricthostkeychecking", "userknownhostsfile", "globalknownhostsfile", "hostkeyalias"),
}
# These tune the OpenSSH client, and change neither who is trusted nor where the bytes go.
_HARMLESS = {
    *("batchmode", "controlmaster", "controlpath", "controlpersist", "connectionattempts"),
    *("loglevel", "serveralivecountmax", "tcpkeepalive", "numberofpasswordprompts"),
}
_ALWAYS_OFF = {
    *("checkhostip", "forwardx11", "gssapiauthentication", "requesttty", "updatehostkeys"),
}
# Ignoring one of these in ssh_config would trust a host that OpenSSH refuses.
_TRUST_OPTIONS = ("revokedhostkeys", "knownhostscommand")
_DEFAULT_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")
_KNOWN_HOSTS = {
    "userknownhostsfile": ("~/.ssh/known_hosts", "~/.ssh/known_hosts2"),
    "globalknownhostsfile": ("/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2"),
}
_STRICTNESS = {"no": "no", "off": "no", "false": "no", "accept-new": "accept-new"}
_MAX_JUMPS = 8
_USE_OPENSSH = "Set ansible_connection to ssh, which can."


@dataclass(frozen=True, kw_only=True)
class SshSettings:
    host: str
    port: int
    user: str
    timeout: float
    keepalive: int
    compress: bool
    forward_agent: bool
    jump: "SshSettings | None"
    proxy_command: str | None
    key_files: tuple[Path, ...]
    identities_only: bool
    use_keys: bool
    use_password: bool
    key_alias: str | None
    user_known_hosts: tuple[Path, ...]
    global_known_hosts: tuple[Path, ...]
    strictness: str
    """StrictHostKeyChecking: yes, accept-new or no."""


def check(endpoint: Endpoint) -> None:
    for option in parse_args(endpoint.ssh_args):
        switched_off = option.keyword in _ALWAYS_OFF and option.value.lower() == "no"
        if option.keyword not in _SUPPORTED | _HARMLESS and not switched_off:
            raise BadInput(
                f"the paramiko transport can't honour the SSH option {option.written}", _USE_OPENSSH
            )
    resolve(endpoint)


def resolve(endpoint: Endpoint) -> SshSettings:
    user, _, host = endpoint.address.rpartition("@")
    args = [*login_args(endpoint), *(["-l", user] if user else [])]
    return _resolve(host, args, endpoint.timeout, depth=0)


class _Options:
    """The first value of each option wins, as in OpenSSH."""

    def __init__(self, options: Sequence[Option]) -> None:
        self.all = options
        self._first = {option.keyword: option for option in reversed(options)}

    def words(self, keyword: str) -> list[str]:
        return self._first[keyword].words() if keyword in self._first else []

    def text(self, keyword: str, default: str = "") -> str:
        word = next(iter(self.words(keyword)), "none")
        return default if word == "none" else word

    def flag(self, keyword: str, default: str = "no") -> bool:
        return self.text(keyword, default).lower() in ("yes", "true")

    def number(self, keyword: str, default: int) -> int:
        text = self.text(keyword, str(default))
        if not text.isdecimal() or int(text) > 65535:
            raise BadInput(f"the SSH option {self._first[keyword].written} can't be {text!r}")
        return int(text)


def _resolve(alias: str, args: Sequence[str], timeout: float, depth: int) -> SshSettings:
    options = _Options(options_for(alias, args))
    for guard in options.all:
        if guard.keyword in _TRUST_OPTIONS and options.text(guard.keyword):
            raise BadInput(f"the paramiko transport can't honour {guard.written}", _USE_OPENSSH)
    host = _expand(options.text("hostname", alias), {"h": alias}).lower()
    port, user = options.number("port", 22), options.text("user") or getpass.getuser()
    tokens = {"h": host, "n": alias, "p": str(port), "r": user, "d": str(Path.home())}
    proxy = next((o for o in options.all if o.keyword in ("proxyjump", "proxycommand")), None)
    route = {proxy.keyword: proxy.value} if proxy and proxy.value != "none" else {}
    keys = [word for o in options.all if o.keyword == "identityfile" for word in o.words()]
    known = [_paths(options.words(name) or usual, tokens) for name, usual in _KNOWN_HOSTS.items()]
    methods = options.text("preferredauthentications", "publickey,password")
    # Only the inventory relaxes host key checking, as over the OpenSSH client.
    strictness = _Options(parse_args(tuple(args))).text("stricthostkeychecking").lower()
    return SshSettings(
        host=host,
        port=port,
        user=user,
        timeout=options.number("connecttimeout", 0) or timeout,
        keepalive=options.number("serveraliveinterval", 0) or 30,
        compress=options.flag("compression"),
        forward_agent=options.flag("forwardagent"),
        jump=_jump(_expand(route.get("proxyjump", ""), tokens), args, timeout, depth),
        proxy_command=_expand(route.get("proxycommand", ""), tokens) or None,
        key_files=_paths(keys or _DEFAULT_KEYS, tokens),
        identities_only=options.flag("identitiesonly"),
        use_keys=options.flag("pubkeyauthentication", "yes") and "publickey" in methods,
        use_password=options.flag("passwordauthentication", "yes") and methods != "publickey",
        key_alias=options.text("hostkeyalias").lower() or None,
        user_known_hosts=known[0],
        global_known_hosts=known[1],
        strictness=_STRICTNESS.get(strictness, "yes"),
    )


def _jump(hops: str, args: Sequence[str], timeout: float, depth: int) -> SshSettings | None:
    """The last hop. As in OpenSSH, it inherits the choice of configuration file and no more."""
    if not hops:
        return None
    if depth == _MAX_JUMPS:
        raise BadInput(f"the jump host {hops} is reached through itself")
    earlier, _, last = hops.strip("'\"").rpartition(",")
    try:
        url = urlsplit(f"ssh://{last.removeprefix('ssh://')}")
        own = {"-l": url.username, "-p": url.port, "-J": earlier}
    except ValueError:
        raise BadInput(f"the jump host {last!r} is not [user@]host[:port]") from None
    inherited = [f"-F{o.value}" for o in parse_args(tuple(args)) if o.keyword == "-F"]
    given = [f"{flag}{value}" for flag, value in own.items() if value]
    alias = re.sub(r"^.*@|:\d+$", "", url.netloc).strip("[]")
    return _resolve(alias, [*inherited, *given], timeout, depth + 1)


def _paths(names: Sequence[str], tokens: Mapping[str, str]) -> tuple[Path, ...]:
    expanded = (os.path.expandvars(_expand(name, tokens)) for name in names if name != "none")
    return tuple(dict.fromkeys(Path(os.path.expanduser(name)) for name in expanded))


def _expand(text: str, tokens: Mapping[str, str]) -> str:
    known = {**tokens, "%": "%"}
    return re.sub("%(.)", lambda found: known.get(found[1], found[0]), text)
