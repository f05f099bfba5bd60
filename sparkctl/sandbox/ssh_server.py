"""The program behind one host's SSH port. It runs commands for one key, and forwards nothing.

Its working folder holds `host_key` and `authorized_key`. Its arguments are the descriptor of a
socket that already listens, and the sandbox's folder.
"""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import paramiko
from paramiko.common import (
    AUTH_FAILED,
    AUTH_SUCCESSFUL,
    OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED,
    OPEN_SUCCEEDED,
)

from sparkctl.sandbox.processes import stop_marked

_CHUNK = 32_704  # What fits one packet.
_DISCONNECTED = (OSError, EOFError, paramiko.SSHException)
_POLL_SECONDS = 2


def _run_session(channel: paramiko.Channel, argv: Sequence[str | bytes]) -> None:
    """As under sshd, a client that leaves closes the command's pipes and sends it no signal."""
    # paramiko confirms the request only after handing it over, and a quick command could close
    # the channel first. It reads the answer to this only after it has confirmed.
    with suppress(*_DISCONNECTED):
        channel.get_transport().global_request("keepalive@openssh.com")
    pipe = subprocess.PIPE
    process = subprocess.Popen(
        argv, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
    )
    assert process.stdin
    assert process.stdout
    assert process.stderr
    threading.Thread(target=_feed, args=(channel, process.stdin), daemon=True).start()
    errors = threading.Thread(
        target=_relay, args=(process.stderr, channel.sendall_stderr), daemon=True
    )
    errors.start()
    _relay(process.stdout, channel.sendall)
    errors.join()
    status = process.wait()
    with suppress(*_DISCONNECTED):
        channel.send_exit_status(status if status >= 0 else 128 - status)
        channel.close()


def _feed(channel: paramiko.Channel, stdin: IO[bytes]) -> None:
    with suppress(*_DISCONNECTED), stdin:
        while data := channel.recv(_CHUNK):
            while data:
                data = data[stdin.write(data) :]


def _relay(output: IO[bytes], send: Callable[[bytes], None]) -> None:
    with suppress(*_DISCONNECTED), output:
        while data := output.read(_CHUNK):
            send(data)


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
        threading.Thread(target=_run_session, args=(channel, argv), daemon=True).start()
        return True


def _serve(listener: socket.socket, sandbox: Path) -> None:
    """A sandbox whose folder is deleted or moved stops, since `down` could no longer find it."""
    host_key = paramiko.Ed25519Key.from_private_key_file("host_key")
    policy = _Policy(Path("authorized_key").read_text())
    home = Path.cwd()
    listener.settimeout(_POLL_SECONDS)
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
