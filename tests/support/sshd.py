"""A real OpenSSH server on loopback, with generated keys. Benchmarks use it too."""

import getpass
import os
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from sparkctl.transport.pipe import Endpoint
from tests.support.needs import need
from tests.support.ports import free_port

SSHD = shutil.which("sshd", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/local/sbin")
TRANSPORTS = ("ssh", "paramiko")
# The default key exchange costs a third of a second of CPU for each login.
QUICK = ("KexAlgorithms curve25519-sha256@libssh.org",)


def make_key(path, kind="ed25519", passphrase=""):
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-f", path], check=True)
    return path


def public_key(path):
    return " ".join(Path(f"{path}.pub").read_text().split()[:2])


@dataclass(frozen=True)
class Sshd:
    folder: Path
    port: int

    @property
    def home(self):
        """$HOME of every login, so that no real login script runs and no real state is kept."""
        return self.folder / "home"

    @property
    def client_key(self):
        return self.folder / "client_key"

    @property
    def host_key(self):
        return self.folder / "host_key"

    @property
    def known_hosts(self):
        return self.folder / "known_hosts"

    @property
    def ssh_args(self):
        return ("-F", os.devnull, "-o", f"UserKnownHostsFile={self.known_hosts}")

    def log(self):
        return (self.folder / "sshd.log").read_text()

    def variables(self, connection="ssh", port=None):
        """Inventory variables for a host. `port` is that of a proxy in front of the server."""
        return {
            "ansible_connection": connection,
            "ansible_host": "127.0.0.1",
            "ansible_port": port or self.port,
            "ansible_user": getpass.getuser(),
            "ansible_ssh_private_key_file": str(self.client_key),
            "ansible_ssh_common_args": shlex.join(self.ssh_args),
            "ansible_python_interpreter": os.path.realpath(sys.executable),
        }

    def endpoint(self, connection="ssh", **changes):
        fields = {
            "address": "127.0.0.1",
            "port": self.port,
            "private_key_file": str(self.client_key),
            "ssh_args": self.ssh_args,
            "python": os.path.realpath(sys.executable),
            "timeout": 30,
        }
        return Endpoint(connection=connection, **{**fields, **changes})


@contextmanager
def running_sshd(folder, options=QUICK, wrapper=()):
    """`options` are sshd_config lines that win over the usual ones; `wrapper` prefixes sshd."""
    server = Sshd(Path(folder), free_port())
    config = _prepare(server, options)
    with (server.folder / "sshd.log").open("w") as log:
        process = subprocess.Popen(
            [*wrapper, SSHD, "-D", "-e", "-f", config], stdin=subprocess.DEVNULL, stderr=log
        )
    try:
        deadline = time.monotonic() + 60
        while "Server listening" not in server.log():
            assert process.poll() is None, server.log()
            assert time.monotonic() < deadline, server.log()
            time.sleep(0.01)
        yield server
    finally:
        process.terminate()
        process.wait()


def _prepare(server, options):
    server.home.mkdir(parents=True)
    make_key(server.host_key)
    make_key(server.client_key)
    # Any port, so that a proxy in front of the server needs no line of its own.
    server.known_hosts.write_text(f"[127.0.0.1]:* {public_key(server.host_key)}\n")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    lines = [
        *options,
        f"ListenAddress 127.0.0.1:{server.port}",
        f"HostKey {server.host_key}",
        f"AuthorizedKeysFile {server.client_key}.pub",
        f"SetEnv HOME={server.home}",
        "PidFile none",
        "StrictModes no",
        "UsePAM no",
        "PasswordAuthentication no",
        "KbdInteractiveAuthentication no",
        "MaxStartups 1000",
        "LogLevel VERBOSE",
        "Subsystem sftp internal-sftp",
    ]
    # Newer servers ban an address after a few failed logins, which tests make on purpose.
    probe = [SSHD, "-t", "-f", os.devnull, "-h", server.host_key, "-o", "PerSourcePenalties no"]
    if subprocess.run(probe, capture_output=True).returncode == 0:
        lines.append("PerSourcePenalties no")
    config = server.folder / "sshd_config"
    config.write_text("\n".join(lines) + "\n")
    return config


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    need(SSHD and shutil.which("ssh"), "OpenSSH's client and server are not installed")
    with running_sshd(tmp_path_factory.mktemp("sshd")) as server:
        yield server


@pytest.fixture(params=TRANSPORTS)
def connection(request):
    """Runs a test once over each SSH transport."""
    return request.param
