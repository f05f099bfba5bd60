"""The transport through the OpenSSH client, which reads the user's ssh_config as no other can."""

import functools
import math
import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from sparkctl.errors import BadInput
from sparkctl.transport.child import Child
from sparkctl.transport.link import ClosedBeforeGreeting, exit_error
from sparkctl.transport.pipe import Endpoint, Unreachable
from sparkctl.transport.ssh_args import parse_args

_CLIENT_FAILED = 255
_ASKPASS = Path(__file__).with_name("askpass.sh")
# With any of these, stdin and stdout would not be a clean pipe to the program.
_BREAKS_THE_PIPE = {"-f", "-G", "-M", "-N", "-n", "-O", "-Q", "-s", "-t", "-V", "-W"}
_NEEDED = {"requesttty": "no", "remotecommand": "none"}
_NEEDED_IF_SET = {"forkafterauthentication": "no", "sessiontype": "default", "stdinnull": "no"}
# A master that exists is used. Becoming one would end others' sessions with ours.
_NO_MASTER = "-oControlMaster=no"
_FORWARDS = {"-D", "-L", "-R", "dynamicforward", "localforward", "remoteforward"}


def installed() -> bool:
    return _find_client(os.environ.get("PATH")) is not None


@functools.cache
def _find_client(path: str | None) -> str | None:
    return shutil.which("ssh", path=path)


def check(endpoint: Endpoint) -> None:
    if not installed():
        raise BadInput(
            "ansible_connection is ssh, but there is no ssh command on PATH",
            "Install the OpenSSH client, or set ansible_connection to paramiko.",
        )
    _check_args(endpoint.ssh_args)


@functools.cache
def _check_args(args: tuple[str, ...]) -> None:
    for option in parse_args(args):
        value = option.value.lower()
        needed = (_NEEDED | _NEEDED_IF_SET).get(option.keyword, value)
        if option.keyword in _BREAKS_THE_PIPE or needed != value:
            raise BadInput(
                f"the SSH option {option.written} can't be used: sparkctl needs a plain pipe",
                "Take it out of ansible_ssh_args or ansible_ssh_common_args.",
            )
    if args:
        print_config([*args, "-F", os.devnull], "127.0.0.1")


def print_config(args: Sequence[str], address: str) -> str:
    """The client's own reading of its arguments and files. It connects to nothing."""
    try:
        result = subprocess.run(
            ["ssh", "-G", *args, "--", address],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=60,
        )
    except subprocess.TimeoutExpired:
        raise Unreachable(f"`ssh -G {address}` did not finish") from None
    if result.returncode:
        raise BadInput(f"ssh refuses its options: {result.stderr.strip()}")
    return result.stdout


def login_args(endpoint: Endpoint) -> list[str]:
    """What the inventory says. It goes first, because ssh keeps an option's first value."""
    given = {"-p": endpoint.port, "-l": endpoint.user, "-i": endpoint.private_key_file}
    pairs = [(flag, str(value)) for flag, value in given.items() if value]
    return [*(word for pair in pairs for word in pair), *endpoint.ssh_args]


def login_hint(endpoint: Endpoint) -> str:
    login = shlex.join(["ssh", *login_args(endpoint), endpoint.address])
    return f"Check that `{login}` logs in; the first login also records the host's key."


class OpenSshLink(Child):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(dies_with_parent=True)
        self._endpoint = endpoint
        self._answered = False

    def start(self, command: str) -> None:
        defaults = [f"-o{name}={value}" for name, value in self._defaults().items()]
        argv = ["ssh", _NO_MASTER, *login_args(self._endpoint), *defaults]
        self.spawn(
            [*argv, "--", self._endpoint.address, command], {**os.environ, **self._askpass()}
        )

    def read(self) -> bytes:
        data = super().read()
        self._answered = self._answered or bool(data)
        return data

    def failure(self, errors: str) -> Unreachable:
        status = self.exit_status()
        if status is not None and 0 <= status < _CLIENT_FAILED:
            return exit_error(status, errors)
        if self._answered:
            return exit_error(None, errors)
        # The client has one exit status for all its failures, so only its words tell this one.
        before_greeting = errors.startswith(("kex_exchange_identification", "Connection closed by"))
        kind = (
            ClosedBeforeGreeting
            if before_greeting and self._endpoint.password is None
            else Unreachable
        )
        return kind(errors or "ssh failed and gave no reason", login_hint(self._endpoint))

    def _defaults(self) -> dict[str, object]:
        forwards = any(
            option.keyword in _FORWARDS for option in parse_args(self._endpoint.ssh_args)
        )
        return {
            **_NEEDED,
            "StrictHostKeyChecking": "yes",
            "BatchMode": "yes" if self._endpoint.password is None else "no",
            "NumberOfPasswordPrompts": 1,
            "ConnectTimeout": math.ceil(self._endpoint.timeout),
            "ServerAliveInterval": 30,
            "ClearAllForwardings": "no" if forwards else "yes",
            "PermitLocalCommand": "no",
            "LogLevel": "ERROR",
        }

    def _askpass(self) -> dict[str, str]:
        if self._endpoint.password is None:
            return {"SSH_ASKPASS_REQUIRE": "never"}
        return {
            "SSH_ASKPASS": str(_ASKPASS),
            "SSH_ASKPASS_REQUIRE": "force",
            "SPARKCTL_SSH_PASSWORD": self._endpoint.password,
        }
