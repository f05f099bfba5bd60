"""The embedded server, as both transports see it."""

import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from sparkctl.sandbox.ssh_setup import generate_key
from sparkctl.transport import open_pipe
from sparkctl.transport.openssh import login_args
from tests.transport.talk import eventually, logs_in, read_to_end, refusal, run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("sshd")]


@pytest.fixture(scope="module")
def targets(make_project, own_python):
    project = make_project()
    project.run("sandbox", "up", "--python", own_python)
    return project.targets()


@pytest.fixture
def endpoint(targets, connection):
    return replace(targets[0].endpoint, connection=connection)


def test_megabytes_pass_both_ways_with_stderr_and_the_exit_status(endpoint):
    data = random.Random(0).randbytes(5_000_000)
    pipe = open_pipe(endpoint, ["sh", "-c", f"head -c {len(data)}; echo why >&2; exit 3"])
    with closing(pipe), ThreadPoolExecutor() as pool:
        pool.submit(pipe.send, data)
        output, end = read_to_end(pipe)
    assert output == data
    assert end.message.endswith("status 3: why")


def test_commands_that_end_at_once_are_not_lost(endpoint):
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(logs_in, [endpoint] * 8))


def test_a_client_that_leaves_ends_the_input_and_kills_nothing(endpoint, tmp_path):
    open_pipe(endpoint, ["sh", "-c", 'cat; touch "$0"', str(tmp_path / "done")]).close()
    assert eventually((tmp_path / "done").exists)


def test_a_login_has_its_own_home_and_none_of_the_controllers_variables(endpoint):
    variables = dict(line.split("=", 1) for line in run(endpoint, "env").splitlines())
    assert variables["HOME"].endswith("/sandbox1")
    assert not {"HF_TOKEN", "PYTHONPATH"} & set(variables)


def test_only_the_generated_key_logs_in(endpoint, tmp_path):
    generate_key(tmp_path / "other")
    other = replace(endpoint, private_key_file=str(tmp_path / "other"), password="sandbox")
    assert "permission denied" in refusal(other).message.lower()


def test_each_host_has_a_key_of_its_own(endpoint, targets):
    alias = f"HostKeyAlias=[127.0.0.1]:{targets[1].endpoint.port}"
    mistaken = replace(endpoint, ssh_args=(*endpoint.ssh_args, "-o", alias))
    assert "changed" in refusal(mistaken).message.lower()


def test_it_gives_a_shell_and_forwards_nothing(targets):
    login = ["ssh", *login_args(targets[0].endpoint), "127.0.0.1"]
    assert subprocess.check_output(login, input=b"echo $((6 * 7))") == b"42\n"
    onward = f"127.0.0.1:{targets[1].endpoint.port}"
    forwarded = subprocess.run([*login, "-W", onward], input=b"", capture_output=True)
    assert b"administratively prohibited" in forwarded.stderr


def test_every_port_is_on_loopback(targets):
    ports = {target.endpoint.port for target in targets}
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    listening = [row[1].split(":") for row in rows if row[3] == "0A"]
    assert [address for address, port in listening if int(port, 16) in ports] == ["0100007F"] * 2
