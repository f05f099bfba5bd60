"""Passwords and sudo, against accounts that exist only in the test server's mount namespace."""

import os
import shutil
import subprocess
from contextlib import closing

import pytest

from sparkctl.transport import open_pipe
from sparkctl.transport.pipe import Become, Endpoint
from tests.support.needs import need
from tests.support.sshd import QUICK, running_sshd
from tests.transport.talk import command_lines_with, logs_in, read_to_end, refusal, run

pytestmark = pytest.mark.slow

PASSWORD = "-n it's $ecret \\n é"
USERS = {"root": 0, "sshd": 64000, "asked": 64001, "trusted": 64002, "barred": 64003}
PAM = "auth required pam_unix.so nodelay\naccount required pam_permit.so\n"
SESSION = "session required pam_permit.so\n"
SUDOERS = "asked ALL=(ALL) ALL\ntrusted ALL=(ALL) NOPASSWD: ALL\nDefaults timestamp_timeout=0\n"
OVERLAY = """
cd "$0" && for name in *; do mount --bind "$name" "/etc/$name" || exit; done
mount -t tmpfs -o mode=755 none /run && mkdir /run/sshd && exec "$@"
"""


def write_accounts(etc):
    hashed = subprocess.check_output(
        ["openssl", "passwd", "-6", "-stdin"], input=PASSWORD, text=True
    ).strip()
    files = {
        "passwd": "".join(f"{name}:x:{uid}:{uid}::/:/bin/sh\n" for name, uid in USERS.items()),
        "shadow": "".join(f"{name}:{hashed}:1::::::\n" for name in USERS),
        "sudoers": SUDOERS + "Defaults !fqdn\n",
        "pam.d/sudo": PAM + SESSION,
        "pam.d/sshd": PAM + SESSION,
    }
    (etc / "pam.d").mkdir()
    for name, text in files.items():
        (etc / name).write_text(text)
    (etc / "sudoers").chmod(0o440)


@pytest.fixture(scope="module")
def accounts(sshd, tmp_path_factory):
    tools = all(map(shutil.which, ("sudo", "openssl", "unshare")))
    private = tools and os.geteuid() == 0 and not subprocess.call(["unshare", "--mount", "true"])
    need(private, "test accounts need root, sudo, openssl and a mount namespace")
    etc = tmp_path_factory.mktemp("etc")
    write_accounts(etc)
    return ["unshare", "--mount", "sh", "-c", OVERLAY, etc]


@pytest.fixture(scope="module")
def server(accounts, tmp_path_factory):
    options = [*QUICK, "PasswordAuthentication yes", "UsePAM yes"]
    with running_sshd(tmp_path_factory.mktemp("passwords"), options, accounts) as running:
        yield running


@pytest.fixture
def login(server, connection):
    def endpoint(user="asked", **fields):
        return server.endpoint(connection, user=user, **{"password": PASSWORD, **fields})

    return endpoint


def test_a_password_logs_in_and_a_wrong_one_is_tried_once(server, login):
    assert run(login(), "id", "-un") == "asked\n"
    logged = len(server.log())
    assert "permission denied" in refusal(login(password="wrong")).message.lower()
    assert server.log()[logged:].count("Failed password") == 1


def test_no_password_means_no_prompt(login):
    assert "permission denied" in refusal(login(password=None)).message.lower()


def test_a_server_that_asks_by_keyboard_interactive(accounts, connection, tmp_path):
    options = [*QUICK, "KbdInteractiveAuthentication yes", "UsePAM yes"]
    with running_sshd(tmp_path, options, accounts) as server:
        assert logs_in(server.endpoint(connection, user="asked", password=PASSWORD))


def test_a_jump_host_is_not_given_the_password(server, connection, tmp_path):
    config = tmp_path / "config"
    config.write_text(
        f"HostName 127.0.0.1\nPort {server.port}\nUser asked\n"
        f"UserKnownHostsFile {server.known_hosts}\nHost spark\nProxyJump gate\n"
    )
    logged = len(server.log())
    args = ("-F", str(config))
    refusal(Endpoint(address="spark", connection=connection, password=PASSWORD, ssh_args=args))
    assert "Accepted" not in server.log()[logged:]


@pytest.mark.parametrize(
    ("user", "password"), [("asked", PASSWORD), ("trusted", PASSWORD), ("trusted", None)]
)
def test_sudo_takes_the_password_and_the_program_never_sees_it(login, user, password):
    endpoint = login(user, become=Become(password=password))
    with closing(open_pipe(endpoint, ["sh", "-c", "id -un; head -n 1"])) as pipe:
        assert not command_lines_with("$ecret")
        pipe.send(b"first line\n")
        assert read_to_end(pipe)[0] == b"root\nfirst line\n"


def test_becoming_another_user(login):
    assert run(login("trusted", become=Become(user="barred")), "id", "-un") == "barred\n"


@pytest.mark.parametrize(
    ("user", "password", "said"),
    [
        ("asked", None, "set ansible_become_password"),
        ("asked", "wrong", "sudo rejected the password"),
        ("barred", PASSWORD, "could not become root through sudo: barred is not in the sudoers"),
    ],
)
def test_sudo_refusals_say_why(login, user, password, said):
    assert said in str(refusal(login(user, become=Become(password=password))))
