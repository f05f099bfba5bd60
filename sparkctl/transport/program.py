"""A pipe over any link: waits for the program to start, answers sudo, and explains the end."""

import secrets
import shlex
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from sparkctl.transport.link import ErrorTail, Link
from sparkctl.transport.pipe import Become, Unreachable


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


class Program:
    def __init__(self, link: Link, command: Command) -> None:
        self._link = link
        self._command = command
        self._unread = b""
        self._started = False
        self._answered = False
        self._cause: Unreachable | None = None
        self._sending = threading.Lock()

    def start(self, seconds: float) -> None:
        late = Unreachable(f"the login did not finish within {seconds:g} s")
        deadline = threading.Timer(seconds, self._abort, [late])
        deadline.daemon = True
        deadline.start()
        try:
            self._log_in()
        except BaseException:
            self._link.close()
            if self._cause:
                raise self._cause from None
            raise
        finally:
            deadline.cancel()

    def send(self, data: bytes) -> None:
        try:
            with self._sending:
                self._link.write(data)
        except OSError:
            raise self._failure() from None

    def receive(self) -> bytes:
        data, self._unread = self._unread or self._link.read(), b""
        if not data:
            raise self._failure()
        return data

    def close(self) -> None:
        self._abort(Unreachable("the connection was closed"))

    def _log_in(self) -> None:
        self._link.start(self._command.line())
        prompt = self._command.prompt.encode()
        self._errors = ErrorTail(self._link.read_errors, prompt, self._answer_sudo)
        if not self._skip_past(self._command.logged_in):
            raise self._failure()
        become = self._command.become
        if become and not self._skip_past(self._command.elevated):
            raise self._sudo_refusal(become)
        self._started = True

    def _skip_past(self, marker: bytes) -> bool:
        while marker not in self._unread:
            if not (data := self._link.read()):
                return False
            self._unread = self._unread[-len(marker) :] + data
        self._unread = self._unread.partition(marker)[2]
        return True

    def _answer_sudo(self) -> None:
        """Only a prompt gets the password: if sudo needs none, the program would read it."""
        become = self._command.become
        if not become or self._started:
            return
        if self._answered:
            self._abort(Unreachable("sudo rejected the password", "Check ansible_become_password."))
            return
        self._answered = True
        with suppress(OSError):
            self._link.write(f"{become.password}\n".encode())

    def _sudo_refusal(self, become: Become) -> Unreachable:
        hint = "If it needs a password, set ansible_become_password, or allow NOPASSWD in sudoers."
        reason = self._errors.text() or "it gave no reason"
        return Unreachable(
            f"could not become {become.user} through sudo: {reason}",
            hint if become.password is None else "",
        )

    def _abort(self, cause: Unreachable) -> None:
        self._cause = self._cause or cause
        self._link.close()

    def _failure(self) -> Unreachable:
        return self._cause or self._link.failure(self._errors.text())
