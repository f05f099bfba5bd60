"""Both SSH transports give the same answer to each known_hosts file."""

import os
import subprocess

import pytest

from tests.support.sshd import QUICK, make_key, public_key, running_sshd
from tests.transport.talk import logs_in, refusal

ACCEPTED = {
    "its port": "{name} {key}",
    "a list": "other,{name},another {key} a comment",
    "a wildcard": "[127.0.0.?]:* {key}",
    "the bare name": "127.0.0.1 {key}",
    "an old key too": "{name} {stranger}\n{name} {key}",
    "odd lines": "# note\n\nbroken\nx ssh-rsa !\n@cert-authority * {stranger}\n{name} {key}\r",
}
REFUSED = {
    "an empty file": ("", "known"),
    "another port": ("[127.0.0.1]:1 {key}", "known"),
    "a negation": ("*,!{name},!127.0.0.1 {key}", "known"),
    "a comment": ("#other,{name} {key}", "known"),
    "an authority": ("@cert-authority * {key}", "known"),
    "another key": ("{name} {stranger}", "changed"),
    "a revocation": ("{name} {key}\n@revoked * {key}", "revoked"),
}


@pytest.fixture(scope="module")
def stranger(tmp_path_factory):
    return public_key(make_key(tmp_path_factory.mktemp("stranger") / "key"))


@pytest.fixture
def known_hosts(tmp_path):
    return tmp_path / "known hosts"


@pytest.fixture
def knowing(sshd, connection, stranger, known_hosts):
    def endpoint(text, *options, server=sshd):
        name, key = f"[127.0.0.1]:{server.port}", public_key(server.host_key)
        known_hosts.write_text(text.format(name=name, key=key, stranger=stranger) + "\n")
        args = ("-F", os.devnull, f'-oUserKnownHostsFile="{known_hosts}"', *options)
        return server.endpoint(connection, ssh_args=args)

    return endpoint


@pytest.mark.parametrize("case", ACCEPTED)
def test_a_recorded_key_is_accepted(knowing, case):
    assert logs_in(knowing(ACCEPTED[case]))


@pytest.mark.parametrize("case", REFUSED)
def test_any_other_is_refused_before_authenticating(sshd, knowing, known_hosts, case):
    text, word = REFUSED[case]
    endpoint = knowing(text)
    recorded, logged = known_hosts.read_text(), len(sshd.log())
    message = refusal(endpoint).message.lower()
    assert "host key" in message
    assert word in message
    assert "publickey" not in sshd.log()[logged:]
    assert known_hosts.read_text() == recorded


def test_hashed_names(knowing, known_hosts):
    for text, works in (("{name} {key}", True), ("{name} {stranger}", False)):
        endpoint = knowing(text)
        subprocess.run(["ssh-keygen", "-H", "-f", known_hosts], check=True, capture_output=True)
        assert known_hosts.read_text().startswith("|1|")
        assert logs_in(endpoint) if works else "changed" in str(refusal(endpoint))


def test_an_alias_stands_for_name_and_port(knowing):
    assert logs_in(knowing("spark {key}", "-oHostKeyAlias=spark"))


@pytest.mark.parametrize("kind", ["ecdsa", "rsa"])
def test_a_host_with_several_keys_is_asked_for_the_recorded_one(knowing, tmp_path, kind):
    second = make_key(tmp_path / kind, kind)
    with running_sshd(tmp_path, [*QUICK, f"HostKey {second}"]) as server:
        assert logs_in(knowing("{name} " + public_key(second), server=server))


def test_accept_new_records_a_key_and_still_refuses_a_change(sshd, knowing, known_hosts):
    relaxed = "-oStrictHostKeyChecking=accept-new"
    assert logs_in(knowing("", relaxed))
    assert f"[127.0.0.1]:{sshd.port} {public_key(sshd.host_key)}" in known_hosts.read_text()
    assert "changed" in str(refusal(knowing("{name} {stranger}", relaxed)))


def test_only_the_inventory_can_switch_checking_off(knowing, tmp_path):
    (tmp_path / "config").write_text("StrictHostKeyChecking no\n")
    assert "known" in refusal(knowing("", "-F", str(tmp_path / "config"))).message
    assert logs_in(knowing("", "-oStrictHostKeyChecking=no"))
