"""The two halves of trust over paramiko: the host proves who it is, and only then do we."""

import base64
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from paramiko.pkey import UnknownKeyType

from sparkctl.transport.known_hosts import KnownHost
from sparkctl.transport.pipe import Unreachable
from sparkctl.transport.ssh_config import parsed_once
from sparkctl.transport.ssh_settings import SshSettings

Attempt = Callable[[], object]


class _Transport(paramiko.Transport):
    def run(self) -> None:
        # Its last act is to close its channel through a jump host, which may be gone by then.
        with suppress(EOFError, OSError):
            super().run()


class Login(paramiko.MissingHostKeyPolicy):
    """Serves `SSHClient.connect` as its transport factory, host key policy and auth strategy."""

    def __init__(self, settings: SshSettings, password: str | None, hint: str) -> None:
        self._settings = settings
        self._password = password
        self._hint = hint
        self._known = KnownHost(settings)
        self._notes: list[str] = []
        self.transport: paramiko.Transport | None = None

    def make_transport(self, sock: Any, **options: Any) -> paramiko.Transport:
        """Ask for a type of key that is on record, or a host with several would look changed."""
        self.transport = _Transport(sock, **options)
        known = self._known.key_types()
        security = self.transport.get_security_options()
        security.key_types = sorted(
            security.key_types,
            key=lambda name: ("ssh-rsa" if name.startswith("rsa-sha2") else name) not in known,
        )
        return self.transport

    def missing_host_key(
        self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey
    ) -> None:
        """The client is given no keys of its own, so every key comes here."""
        self._known.verify(key.get_name(), key.asbytes(), self._hint)

    def authenticate(self, transport: paramiko.Transport) -> None:
        with closing(self._attempts(transport)) as attempts:
            for attempt in attempts:
                with suppress(paramiko.SSHException, EOFError):
                    attempt()
                if transport.is_authenticated():
                    return
                if not transport.is_active():
                    self._notes.append("the host ended the connection")
                    break
        who = f"{self._settings.user}@{self._settings.host}"
        raise Unreachable("; ".join([f"{who}: permission denied", *self._notes]), self._hint)

    def close(self) -> None:
        if self.transport:
            self.transport.close()

    def _attempts(self, transport: paramiko.Transport) -> Generator[Attempt, None, None]:
        """The password goes before the agent's keys, which could use up the host's patience."""
        settings = self._settings
        for key in self._file_keys() if settings.use_keys else ():
            yield partial(transport.auth_publickey, settings.user, key)
        if self._password is not None and settings.use_password and self._known.trusted:
            yield partial(transport.auth_password, settings.user, self._password)
        if settings.use_keys:
            for key in self._agent_keys():
                yield partial(transport.auth_publickey, settings.user, key)

    def _file_keys(self) -> Iterator[paramiko.PKey]:
        for path in self._settings.key_files:
            try:
                key = _load_key(path)
            except OSError as error:
                if path.parent != Path.home() / ".ssh":
                    self._notes.append(f"{path}: {error.strerror}")
                continue
            if key is None:
                self._notes.append(f"{path} needs a passphrase (use ssh-add) or is not a key")
            else:
                yield key

    def _agent_keys(self) -> Iterator[paramiko.PKey]:
        named = {_public_half(path) for path in self._settings.key_files}
        with suppress(paramiko.SSHException), closing(paramiko.Agent()) as agent:
            for key in sorted(agent.get_keys(), key=lambda key: key.asbytes() not in named):
                if key.asbytes() in named or not self._settings.identities_only:
                    yield key


@parsed_once
def _load_key(path: Path) -> paramiko.PKey | None:
    unusable = (paramiko.SSHException, UnknownKeyType, UnsupportedAlgorithm)
    with suppress(*unusable, TypeError, ValueError):
        return paramiko.PKey.from_path(path)
    return None


def _public_half(path: Path) -> bytes | None:
    public = path if path.suffix == ".pub" else Path(f"{path}.pub")
    with suppress(OSError, ValueError, IndexError):
        return base64.b64decode(public.read_bytes().split()[1])
    return None
