"""What is refused before any host is contacted, and how ssh_config is read without the client."""

import os
import shlex
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkctl.errors import BadInput
from sparkctl.transport import check_endpoint, openssh
from sparkctl.transport.connect import transport_of
from sparkctl.transport.pipe import Become, Endpoint
from sparkctl.transport.ssh_settings import resolve
from tests.transport.talk import logs_in

pytestmark = pytest.mark.usefixtures("sshd")


def endpoint(connection, args="", **fields):
    fields = {"address": "127.0.0.1", **fields}
    return Endpoint(connection=connection, ssh_args=tuple(shlex.split(args)), **fields)


@pytest.mark.parametrize(
    ("args", "named"),
    [
        ("-tt", "-t"),
        ("-N", "-N"),
        ("-M", "-M"),
        ("-o StdinNull=yes", "StdinNull"),
        ("-o RequestTTY=force", "RequestTTY"),
        ("-o RemoteCommand=top", "RemoteCommand"),
        ("-o NoSuchOption=1", "(?i)NoSuchOption"),
        ("-o Port=many", "many"),
        ("-o Lonely", "Lonely"),
        ("-o", "-o"),
        ("--verbose", "--verbose"),
        ("-o ProxyCommand=nc gateway", "gateway"),
        ("-F /no/such/config", "/no/such/config"),
    ],
)
def test_bad_arguments_are_refused_by_name(connection, args, named):
    with pytest.raises(BadInput, match=named):
        check_endpoint(endpoint(connection, args))


@pytest.mark.parametrize(
    ("args", "named"),
    [("-o Ciphers=aes256-ctr", "Ciphers"), ("-4", "-4"), ("-o GSSAPIAuthentication=yes", "GSSAPI")],
)
def test_paramiko_refuses_what_only_openssh_can_do(args, named):
    check_endpoint(endpoint("ssh", args))
    with pytest.raises(BadInput, match=named):
        check_endpoint(endpoint("paramiko", args))


def test_ansibles_usual_arguments_work_on_both_and_start_no_master(sshd, connection):
    usual = shlex.split("-C -o ControlMaster=auto -o ControlPersist=5s -o GSSAPIAuthentication=no")
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        args = (*sshd.ssh_args, *usual, f"-oControlPath={folder}/master")
        assert logs_in(sshd.endpoint(connection, ssh_args=args))
        assert not os.listdir(folder)


@pytest.mark.parametrize(
    "fields",
    [
        {"address": "-oPort=1"},
        {"address": "a b"},
        {"address": "a$(b)"},
        {"address": ""},
        {"user": "a`b`"},
        {"user": "-l"},
        {"password": "a\nb"},
        {"become": Become(password="a\nb")},
    ],
)
def test_names_that_a_shell_would_act_on_are_refused(connection, fields):
    with pytest.raises(BadInput):
        check_endpoint(endpoint(connection, **fields))


def test_the_choice_of_transport(sshd, monkeypatch, tmp_path):
    assert transport_of(endpoint(None)) == "ssh"
    assert transport_of(endpoint(None, password="x")) == "paramiko"
    monkeypatch.setenv("PATH", str(tmp_path))
    assert transport_of(endpoint(None)) == "paramiko"
    assert logs_in(sshd.endpoint(None))
    with pytest.raises(BadInput, match="no ssh command"):
        check_endpoint(endpoint("ssh"))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("Match all", "Match"),
        ("RevokedHostKeys /revoked", "RevokedHostKeys"),
        ("Include {config}", "includes itself"),
        ("ProxyJump gate", "through itself"),
        ('User "open', "User"),
    ],
)
def test_without_the_client_a_config_is_understood_or_refused(monkeypatch, tmp_path, text, named):
    config = tmp_path / "config"
    config.write_text(text.format(config=config))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BadInput, match=named):
        check_endpoint(endpoint("paramiko", f"-F {config}"))


def test_the_users_own_config_includes_from_its_folder(monkeypatch, tmp_path):
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh" / "config").write_text("Include lab\n")
    (tmp_path / ".ssh" / "lab").write_text("Host spark\n HostName %h.test\n IdentityFile ~/%r\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    found = resolve(endpoint("paramiko", address="me@spark"))
    assert (found.host, found.user, found.key_files) == ("spark.test", "me", (tmp_path / "me",))


PATTERNS = st.sampled_from(["*", "spark1", "spark?", "other", "* !spark1", "a s*", "SPARK1", "!a"])
LINES = st.one_of(
    PATTERNS.map("Host {}".format),
    st.integers(1, 9).map("Port={}".format),
    st.sampled_from(["User a", 'user "b"', "  USER = c # d", "HostName %h.test", "# Port 10", ""]),
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(outer=st.lists(LINES | st.just("Include {inner}"), min_size=4), inner=st.lists(LINES))
def test_config_is_read_as_openssh_reads_it(tmp_path_factory, outer, inner):
    folder = tmp_path_factory.mktemp("config")
    (folder / "inner").write_text("\n".join(inner))
    (folder / "outer").write_text("\n".join(outer).format(inner=folder / "inner"))
    printed = openssh.print_config(["-F", str(folder / "outer")], "spark1")
    theirs = dict(line.split(" ", 1) for line in printed.splitlines())
    ours = resolve(endpoint("paramiko", f"-F {folder}/outer", address="spark1"))
    assert [ours.host, ours.user, str(ours.port)] == [
        theirs[k] for k in ("hostname", "user", "port")
    ]


def test_no_two_connections_share_a_fabric_config():
    """Fabric writes to it for each connection, which breaks one that reads it meanwhile."""
    from sparkctl.transport.fabric_link import _blank_config

    assert _blank_config() is not _blank_config()
