"""Runs one command of an SSH client, and carries its three streams."""

import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO

import paramiko

_CHUNK = 32_704  # What fits one packet.
_GONE = (OSError, EOFError, paramiko.SSHException)


def run_session(channel: paramiko.Channel, argv: Sequence[str | bytes]) -> None:
    """As under sshd, a client that leaves closes the command's pipes and sends it no signal."""
    # paramiko confirms the request only after handing it over, and a quick command could close
    # the channel first. It reads the answer to this only after it has confirmed.
    with suppress(*_GONE):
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
    with suppress(*_GONE):
        channel.send_exit_status(status if status >= 0 else 128 - status)
        channel.close()


def _feed(channel: paramiko.Channel, stdin: IO[bytes]) -> None:
    with suppress(*_GONE), stdin:
        while data := channel.recv(_CHUNK):
            while data:
                data = data[stdin.write(data) :]


def _relay(output: IO[bytes], send: Callable[[bytes], None]) -> None:
    with suppress(*_GONE), output:
        while data := output.read(_CHUNK):
            send(data)
