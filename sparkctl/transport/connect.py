"""Chooses a host's transport and opens a pipe through it."""

import functools
import random
import re
import resource
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sparkctl.errors import BadInput
from sparkctl.transport import openssh, ssh_settings
from sparkctl.transport.child import LocalLink
from sparkctl.transport.link import ClosedBeforeGreeting, Link
from sparkctl.transport.pipe import Endpoint, Pipe, Unreachable
from sparkctl.transport.program import Command, Program
from sparkctl.transport.ssh_args import parse_args

# More key exchanges than this at once only slow each other into their timeouts.
_LOGINS = threading.BoundedSemaphore(32)
_RETRY_PAUSES = (0.1, 0.2, 0.4, 0.8, 1.6)
_LOGIN_STAGES = 3  # Connecting, authenticating, and the login shell with sudo.
_OPEN_FILES = 8192
# Both reach a shell through the %h and %r of a ProxyCommand.
_ADDRESS = re.compile(r"(?!-)[\w.:%@+/-]+")
_USER = re.compile(r"(?!-)[\w.@+\\-]+\$?(?<!\\)")


def transport_of(endpoint: Endpoint) -> str:
    if endpoint.connection:
        return endpoint.connection
    return "ssh" if endpoint.password is None and openssh.installed() else "paramiko"


def check_endpoint(endpoint: Endpoint) -> None:
    """Raise `BadInput` for a setting that the endpoint's transport can't honour."""
    if endpoint.become and re.search(r"[\0\r\n]", endpoint.become.password or ""):
        raise BadInput("ansible_become_password has a line break, which sudo can't be given")
    transport = transport_of(endpoint)
    if transport == "local":
        return
    _check_login(endpoint)
    if transport == "ssh":
        openssh.check(endpoint)
    else:
        ssh_settings.check(endpoint)


def _check_login(endpoint: Endpoint) -> None:
    if not _ADDRESS.fullmatch(endpoint.address):
        raise BadInput(f"{endpoint.address!r} is not a host name or an address")
    if endpoint.user and not _USER.fullmatch(endpoint.user):
        raise BadInput(f"{endpoint.user!r} is not a user name")
    if re.search(r"[\0\r\n]", endpoint.password or ""):
        raise BadInput("ansible_password has a line break")
    for option in parse_args(endpoint.ssh_args):
        if option.keyword == "-F" and option.value != "none" and not Path(option.value).exists():
            raise BadInput(f"the SSH configuration {option.value} does not exist")


def open_pipe(endpoint: Endpoint, argv: Sequence[str]) -> Pipe:
    """Start `argv` on the host, or raise `Unreachable` within a few times the timeout."""
    check_endpoint(endpoint)
    _allow_open_files()
    for pause in _RETRY_PAUSES:
        with suppress(ClosedBeforeGreeting):
            return _start(endpoint, argv)
        time.sleep(pause * random.uniform(0.5, 1.5))
    return _start(endpoint, argv)


def _start(endpoint: Endpoint, argv: Sequence[str]) -> Pipe:
    program = Program(_link(endpoint), Command(argv, endpoint.become))
    with _LOGINS:
        try:
            program.start(_LOGIN_STAGES * _timeout(endpoint))
        except OSError as error:
            raise Unreachable(f"could not start a connection: {error}") from None
    return program


def _link(endpoint: Endpoint) -> Link:
    transport = transport_of(endpoint)
    if transport == "local":
        return LocalLink()
    if transport == "ssh":
        return openssh.OpenSshLink(endpoint)
    from sparkctl.transport.fabric_link import FabricLink  # Slow to import.

    return FabricLink(endpoint)


def _timeout(endpoint: Endpoint) -> float:
    options = () if endpoint.connection == "local" else parse_args(endpoint.ssh_args)
    given = [o.value for o in options if o.keyword == "connecttimeout" and o.value.isdecimal()]
    return max([endpoint.timeout, *map(float, given)])


@functools.cache
def _allow_open_files() -> None:
    """A host takes two descriptors, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        wanted = _OPEN_FILES if hard < 0 else min(_OPEN_FILES, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
