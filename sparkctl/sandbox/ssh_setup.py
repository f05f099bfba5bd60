"""Gives a host its SSH keys, and starts its SSH server on loopback. Neither needs OpenSSH."""

import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from sparkctl.errors import Refused
from sparkctl.sandbox import processes

ADDRESS = "127.0.0.1"
_MODULE = "sparkctl.sandbox.ssh_server"


def generate_key(path: Path) -> str:
    """Write a private key, and return its public half as OpenSSH writes it."""
    key = Ed25519PrivateKey.generate()
    path.touch(mode=0o600)
    path.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))
    return key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


def ensure_ssh_server(home: Path, port: int, sandbox: Path) -> None:
    """The port is bound here, so a client may connect as soon as this returns."""
    if _is_running(home, sandbox):
        return
    try:
        listener = socket.create_server((ADDRESS, port), backlog=128)
    except OSError as error:
        raise Refused(
            f"the SSH port of {home.name}, {port}, can't be opened: {error.strerror}",
            "`sparkctl sandbox down`, then `up`, chooses other ports.",
        ) from None
    with listener, (home / "ssh.log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", _MODULE, str(listener.fileno()), sandbox],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=home,
            env=_login_environment(home, sandbox),
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    threading.Thread(target=server.wait, daemon=True).start()


def _is_running(home: Path, sandbox: Path) -> bool:
    return any(
        _MODULE in process.argv() and process.link("cwd") == str(home)
        for process in processes.marked(sandbox)
    )


def _login_environment(home: Path, sandbox: Path) -> dict[str, str]:
    """Like a real login, it has none of the controller's variables, such as its tokens."""
    kept = ("PATH", "LANG", "LD_LIBRARY_PATH", "TMPDIR")
    return {
        **{name: os.environ[name] for name in kept if name in os.environ},
        "HOME": str(home),
        # For the server alone: under another HOME it would miss a `pip install --user`.
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        **processes.mark(sandbox),
    }
