"""The command line that a host's login shell is given."""

import secrets
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from sparkctl.transport.pipe import Become


@dataclass(frozen=True)
class Command:
    """A program that announces its start, so that a chatty login script can't pass for it."""

    argv: Sequence[str]
    become: Become | None = None
    token: str = field(default_factory=lambda: f"sparkctl-{secrets.token_hex(8)}")

    @property
    def logged_in(self) -> bytes:
        return f"{self.token}-login\n".encode()

    @property
    def elevated(self) -> bytes:
        return f"{self.token}-sudo\n".encode()

    @property
    def prompt(self) -> str:
        return f"{self.token}-password:"

    def line(self) -> str:
        program = f"{_executable(self.argv[0])} {shlex.join(self.argv[1:])}"
        if self.become:
            program = f"{shlex.join(self._sudo(self.become))} {program}"
        return f"echo {self.token}-login; exec {program}"

    def _sudo(self, become: Become) -> list[str]:
        asking = ["-n"] if become.password is None else ["-S", "-p", self.prompt]
        announce = f'echo {self.token}-sudo; exec "$@"'
        return ["sudo", "-H", *asking, "-u", become.user, "--", "/bin/sh", "-c", announce, "sh"]


def _executable(name: str) -> str:
    """Quote it, but for the two shell forms that inventories use to name an interpreter."""
    if name.startswith("~/"):
        return f"~/{shlex.quote(name[2:])}"
    if name.startswith("/usr/bin/env "):
        return shlex.join(name.split())
    return shlex.quote(name)
