"""ssh_config, jump hosts, proxy commands and keys, over both SSH transports."""

import os
import subprocess
import sys

import pytest

from sparkctl.transport.pipe import Endpoint
from tests.support.ports import free_port
from tests.support.sshd import QUICK, make_key, running_sshd
from tests.transport.talk import eventually, logs_in, refusal, run


def host_block(name, server, *more):
    lines = [
        f"Host {name}",
        "HostName 127.0.0.1",
        f"Port={server.port}",
        f'IdentityFile "{server.client_key}"',
        f"UserKnownHostsFile {server.known_hosts}",
        *more,
    ]
    return "\n  ".join(lines) + "\n"


@pytest.fixture
def configured(tmp_path, connection):
    def endpoint(text, *args):
        (tmp_path / "config").write_text(text)
        ssh_args = ("-F", str(tmp_path / "config"), *args)
        return Endpoint(address="spark", connection=connection, ssh_args=ssh_args, timeout=30)

    return endpoint


@pytest.fixture(scope="module")
def gateway(sshd, tmp_path_factory):
    options = [*QUICK, "LogLevel DEBUG1", f"PermitOpen 127.0.0.1:{sshd.port}"]
    with running_sshd(tmp_path_factory.mktemp("gateway"), options) as server:
        yield server


def forwards(server):
    return server.log().count("server_request_direct_tcpip")


def test_an_alias_in_an_included_file(sshd, configured, tmp_path):
    (tmp_path / "lab.conf").write_text(host_block("spark", sshd))
    assert logs_in(configured(f"Include {tmp_path}/*.conf\n"))


def test_a_match_block(sshd, configured):
    assert logs_in(configured(host_block("x", sshd).replace("Host x", "Match originalhost sp*")))


def test_a_login_meant_for_people_still_gives_a_plain_pipe(sshd, configured):
    assert logs_in(configured(host_block("spark", sshd, "RequestTTY force", "RemoteCommand top")))


@pytest.mark.parametrize(
    ("line", "args"),
    [
        ("ProxyJump gate", ()),
        ("", ("-J", "gate")),
        ("", ("-o", "ProxyCommand=ssh -F {folder}/config -W %h:%p gate")),
    ],
)
def test_a_jump_host(sshd, gateway, configured, tmp_path, line, args):
    text = host_block("spark", sshd, line) + host_block("gate", gateway)
    before = forwards(gateway)
    assert logs_in(configured(text, *(arg.format(folder=tmp_path) for arg in args)))
    assert forwards(gateway) == before + 1


def test_two_jump_hosts_in_order(sshd, gateway, configured):
    text = host_block("spark inner", sshd) + host_block("gate", gateway)
    before = forwards(gateway)
    assert logs_in(configured(text, "-J", f"gate,inner:{sshd.port}"))
    assert forwards(gateway) == before + 1


def test_a_jump_hosts_key_is_checked_and_nobody_is_asked(sshd, gateway, configured):
    unknown = f"Host gate\n  UserKnownHostsFile {os.devnull}\n"
    text = unknown + host_block("spark", sshd, "ProxyJump gate") + host_block("gate", gateway)
    assert "host key" in refusal(configured(text)).message.lower()


def test_a_jump_host_that_will_not_forward(sshd, gateway, configured):
    text = host_block("spark", sshd, "ProxyJump gate") + host_block("gate", gateway)
    assert "prohibited" in refusal(configured(text, "-p", str(free_port()))).message


def test_a_failed_proxy_command_gives_its_reason(sshd, configured):
    text = host_block("spark", sshd, "ProxyCommand sh -c 'echo no tunnel to %n >&2'")
    assert "no tunnel to spark" in refusal(configured(text)).message


def test_a_wrong_or_missing_key(sshd, connection, tmp_path):
    wrong = sshd.endpoint(connection, private_key_file=str(make_key(tmp_path / "wrong")))
    assert "permission denied" in refusal(wrong).message.lower()
    missing = sshd.endpoint(connection, private_key_file=str(tmp_path / "missing"))
    assert str(tmp_path / "missing") in refusal(missing).message


@pytest.fixture
def agent(sshd, tmp_path, monkeypatch):
    """Holds the only key that the server accepts."""
    socket = tmp_path / "agent"
    monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL) as process:
        assert eventually(lambda: not subprocess.call(["ssh-add", "-q", sshd.client_key]))
        yield
        process.terminate()


@pytest.fixture
def locked_key(sshd, tmp_path):
    key = tmp_path / "locked"
    key.write_bytes(sshd.client_key.read_bytes())
    key.chmod(0o600)
    (tmp_path / "locked.pub").write_bytes(sshd.client_key.with_suffix(".pub").read_bytes())
    subprocess.run(["ssh-keygen", "-qp", "-a1", "-N", "phrase", "-f", key], check=True)
    return str(key)


def test_a_key_with_a_passphrase_is_never_asked_for(sshd, connection, locked_key):
    message = refusal(sshd.endpoint(connection, private_key_file=locked_key)).message
    assert "permission denied" in message.lower()


@pytest.mark.usefixtures("agent")
def test_the_agent_signs_for_the_keys_that_may_be_used(sshd, connection, locked_key):
    only = (*sshd.ssh_args, "-oIdentitiesOnly=yes")
    assert logs_in(sshd.endpoint(connection, private_key_file=None))
    assert logs_in(sshd.endpoint(connection, private_key_file=locked_key, ssh_args=only))
    refusal(sshd.endpoint(connection, private_key_file=None, ssh_args=only))


@pytest.mark.usefixtures("agent")
def test_the_agent_is_forwarded_only_on_request(sshd, connection):
    probe = ("sh", "-c", "echo ${SSH_AUTH_SOCK:+forwarded}")
    assert run(sshd.endpoint(connection), *probe) == "\n"
    assert run(sshd.endpoint(connection, ssh_args=(*sshd.ssh_args, "-A")), *probe) == "forwarded\n"


def test_paramiko_is_imported_only_when_used():
    code = "import sys, sparkctl.transport; print('paramiko' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
