"""The transport through Fabric and paramiko, which needs no OpenSSH client.

Fabric makes the connections. The bytes go over a raw channel, since `run` is far slower.
"""

import logging
import socket
import time
from collections.abc import Callable
from contextlib import suppress

import fabric
import paramiko

from sparkctl.transport.child import EXIT_SECONDS, READ_SIZE, Child
from sparkctl.transport.fabric_login import Login
from sparkctl.transport.link import ClosedBeforeGreeting, ErrorTail, exit_error
from sparkctl.transport.openssh import login_hint
from sparkctl.transport.pipe import Endpoint, Unreachable
from sparkctl.transport.ssh_settings import SshSettings, resolve

_PACKET = 32_704  # What fits the usual largest packet, less paramiko's allowance for headers.
_FAILURES = (paramiko.SSHException, OSError, EOFError)

# Each failure is raised too; without a handler it would also be printed, with a traceback.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


def _blank_config() -> fabric.Config:
    """Keeps Fabric from reading ssh_config, which `resolve` has done, and fabric.yml.

    Each connection needs its own: it writes to it, and a write empties it for a moment.
    """
    return fabric.Config(ssh_config=paramiko.SSHConfig(), lazy=True)


class FabricLink:
    _channel: paramiko.Channel

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._closers: list[Callable[[], object]] = []
        self._proxy_errors: ErrorTail | None = None

    def start(self, command: str) -> None:
        connection = self._connect(resolve(self._endpoint), self._endpoint.password)
        try:
            self._channel = connection.create_session()
            self._channel.exec_command(command)
        except _FAILURES as error:
            raise Unreachable(f"the host would not run a command: {error}") from None

    def write(self, data: bytes) -> None:
        try:
            for start in range(0, len(data), _PACKET):
                self._channel.sendall(data[start : start + _PACKET])
        except (paramiko.SSHException, EOFError) as error:
            raise OSError(str(error)) from None

    def read(self) -> bytes:
        with suppress(*_FAILURES):
            return self._channel.recv(READ_SIZE)
        return b""

    def read_errors(self) -> bytes:
        with suppress(*_FAILURES):
            return self._channel.recv_stderr(READ_SIZE)
        return b""

    def failure(self, errors: str) -> Unreachable:
        self._channel.status_event.wait(EXIT_SECONDS)
        status = self._channel.exit_status
        return exit_error(status if status >= 0 else None, errors)

    def close(self) -> None:
        """The socket goes first, so that nothing after it can wait on a frozen link."""
        for close in self._closers:
            with suppress(*_FAILURES):
                close()

    def _connect(self, settings: SshSettings, password: str | None) -> fabric.Connection:
        gateway = self._connect(settings.jump, None) if settings.jump else False
        login = Login(settings, password, login_hint(self._endpoint))
        began = time.monotonic()
        try:
            connection = self._connection(settings, gateway, login)
            connection.open()
        except _FAILURES as error:
            timed_out = time.monotonic() - began >= settings.timeout
            raise self._explain(error, settings, login, timed_out) from None
        connection.transport.set_keepalive(settings.keepalive)
        # paramiko wakes ten times a second, which with hundreds of hosts is all that it does.
        connection.transport.sock.settimeout(settings.keepalive / 2)
        return connection

    def _connection(
        self, settings: SshSettings, gateway: fabric.Connection | bool, login: Login
    ) -> fabric.Connection:
        waits = ("timeout", "banner_timeout", "auth_timeout", "channel_timeout")
        connection = fabric.Connection(
            settings.host,
            user=settings.user,
            port=settings.port,
            config=_blank_config(),
            gateway=gateway,
            forward_agent=settings.forward_agent,
            connect_kwargs={
                **dict.fromkeys(waits, settings.timeout),
                "sock": None if gateway else self._dial(settings),
                "compress": settings.compress,
                "transport_factory": login.make_transport,
                "auth_strategy": login,
            },
        )
        # Fabric's own policy accepts any key.
        connection.client.set_missing_host_key_policy(login)
        self._closers.append(login.close)
        return connection

    def _dial(self, settings: SshSettings) -> socket.socket:
        if settings.proxy_command:
            proxy = Child(dies_with_parent=True)
            self._closers.append(proxy.close)
            proxy.spawn(["/bin/sh", "-c", settings.proxy_command])
            self._proxy_errors = ErrorTail(proxy.read_errors)
            return proxy.stream
        sock = socket.create_connection((settings.host, settings.port), settings.timeout)
        self._closers += [lambda: sock.shutdown(socket.SHUT_RDWR), sock.close]
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return sock

    def _explain(
        self, error: Exception, settings: SshSettings, login: Login, timed_out: bool
    ) -> Unreachable:
        where = f"connect to {settings.host} port {settings.port}"
        hint = login_hint(self._endpoint)
        if self._proxy_errors and (reason := self._proxy_errors.text()):
            return Unreachable(f"{where}: {reason}", hint)
        if timed_out:
            return Unreachable(f"{where}: timed out after {settings.timeout:g} s", hint)
        if login.transport and not login.transport.remote_version:
            return ClosedBeforeGreeting(f"{where}: closed before the SSH greeting", hint)
        return Unreachable(f"{where}: {getattr(error, 'strerror', None) or error}", hint)
