"""The program behind one host's SSH port. It runs commands for one key, and forwards nothing.

Its working folder holds `host_key` and `authorized_key`. Its arguments are the descriptor of a
socket that already listens, and the sandbox's folder.
"""

import os
import socket
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import paramiko
from paramiko.common import (
    AUTH_FAILED,
    AUTH_SUCCESSFUL,
    OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED,
    OPEN_SUCCEEDED,
)

from sparkctl.sandbox.processes import stop_marked
from sparkctl.sandbox.ssh_session import run_session

_LOOK_EVERY_SECONDS = 2


class _Policy(paramiko.ServerInterface):
    def __init__(self, authorized: str) -> None:
        self._authorized = authorized

    def get_allowed_auths(self, username: str) -> str:
        return "publickey"

    def check_auth_publickey(self, username: str, key: paramiko.PKey) -> int:
        offered = f"{key.get_name()} {key.get_base64()}"
        return AUTH_SUCCESSFUL if offered == self._authorized else AUTH_FAILED

    def check_channel_request(self, kind: str, chanid: int) -> int:
        return OPEN_SUCCEEDED if kind == "session" else OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED

    def check_channel_exec_request(self, channel: paramiko.Channel, command: bytes) -> bool:
        return self._run(channel, ["/bin/sh", "-c", command])

    def check_channel_shell_request(self, channel: paramiko.Channel) -> bool:
        return self._run(channel, ["/bin/sh"])

    def _run(self, channel: paramiko.Channel, argv: Sequence[str | bytes]) -> bool:
        threading.Thread(target=run_session, args=(channel, argv), daemon=True).start()
        return True


def _serve(listener: socket.socket, sandbox: Path) -> None:
    """A sandbox whose folder is deleted or moved stops, since `down` could no longer find it."""
    host_key = paramiko.Ed25519Key.from_private_key_file("host_key")
    policy = _Policy(Path("authorized_key").read_text())
    home = Path.cwd()
    listener.settimeout(_LOOK_EVERY_SECONDS)
    while home.exists():
        with suppress(TimeoutError, ConnectionError):
            connection, _ = listener.accept()
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            transport = paramiko.Transport(connection)
            transport.add_server_key(host_key)
            transport.start_server(threading.Event(), policy)
    stop_marked(sandbox)


if __name__ == "__main__":
    del os.environ["PYTHONPATH"]
    _serve(socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2]))
