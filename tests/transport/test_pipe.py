"""What every transport does."""

import os
import random
import signal
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest

from sparkctl.transport import open_pipe
from sparkctl.transport.pipe import Unreachable
from tests.support.ports import free_port
from tests.support.proxy import Proxy
from tests.support.sshd import QUICK, TRANSPORTS, running_sshd
from tests.transport.talk import command_lines_with, eventually, logs_in, read_to_end, refusal, run

CONTROLLER = """
import signal, sys
from sparkctl.transport import open_pipe
from sparkctl.transport.pipe import Endpoint
signal.signal(signal.SIGINT, lambda *_: None)
pipe = open_pipe({endpoint!r}, ["cat"])
print("open", flush=True)
for line in sys.stdin:
    pipe.send(line.encode())
    print(pipe.receive().decode(), end="", flush=True)
"""


@pytest.fixture(params=[*TRANSPORTS, "local"])
def endpoint(request, sshd):
    return sshd.endpoint(request.param)


def start_controller(endpoint):
    controller = subprocess.Popen(
        [sys.executable, "-c", CONTROLLER.format(endpoint=endpoint)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    assert controller.stdout.readline() == "open\n"
    return controller


def test_megabytes_of_any_bytes_pass_both_ways_at_once(endpoint):
    data = b"\n~.\n" + random.Random(0).randbytes(5_000_000)
    pipe = open_pipe(endpoint, ["head", "-c", str(len(data))])
    with closing(pipe), ThreadPoolExecutor() as pool:
        pool.submit(pipe.send, data)
        assert read_to_end(pipe)[0] == data


def test_arguments_stay_text(endpoint):
    words = ["a b", "$(echo x)", "`id`", "it's", '"', "*", "~", "", "é;\n|", "\\n", "-x"]
    assert run(endpoint, "printf", "%s\\0", *words).split("\0")[:-1] == words


def test_a_flood_on_stderr_blocks_nothing_and_its_end_is_the_cause(endpoint):
    script = r"yes | head -c 10485760 >&2; echo out; printf 'the \033]0;cause' >&2; exit 3"
    with closing(open_pipe(endpoint, ["sh", "-c", script])) as pipe:
        output, end = read_to_end(pipe)
    assert output == b"out\n"
    assert "status 3" in end.message
    assert end.message.endswith(r"the \x1b]0;cause")
    assert len(end.message) < 200


def test_a_missing_interpreter_names_the_variable_to_set(endpoint):
    with closing(open_pipe(endpoint, ["/nowhere/python3"])) as pipe:
        end = read_to_end(pipe)[1]
        with pytest.raises(Unreachable, match="/nowhere/python3"):
            pipe.send(bytes(5_000_000))
    assert "ansible_python_interpreter" in end.hint


def test_closing_ends_the_programs_input_and_lets_it_finish(endpoint, tmp_path):
    open_pipe(endpoint, ["sh", "-c", 'cat; touch "$0"', str(tmp_path / "done")]).close()
    assert eventually((tmp_path / "done").exists)


@pytest.mark.slow
def test_ctrl_c_at_the_terminal_leaves_the_link_up(endpoint):
    with start_controller(endpoint) as controller:
        os.killpg(controller.pid, signal.SIGINT)
        assert controller.communicate("still here\n")[0] == "still here\n"


def test_a_killed_controller_leaves_no_client_even_on_a_frozen_link(sshd):
    mark = uuid.uuid4().hex
    with Proxy(sshd.port) as proxy:
        args = (*sshd.ssh_args, "-o", f"SetEnv=MARK={mark}")
        with start_controller(sshd.endpoint("ssh", port=proxy.port, ssh_args=args)) as controller:
            assert any(line.startswith("ssh\0") for line in command_lines_with(mark))
            proxy.freeze()
            controller.kill()
        assert eventually(lambda: not command_lines_with(mark))


def test_a_pipe_outlives_the_thread_that_opened_it(endpoint):
    with ThreadPoolExecutor() as pool:
        opening = pool.submit(open_pipe, endpoint, ["cat"])
    with closing(opening.result()) as pipe:
        pipe.send(b"x")
        assert pipe.receive() == b"x"


def test_closing_wakes_a_reader_and_a_writer_on_a_frozen_link(sshd, connection):
    with Proxy(sshd.port) as proxy, ThreadPoolExecutor() as pool:
        pipe = open_pipe(sshd.endpoint(connection, port=proxy.port), ["cat"])
        proxy.freeze()
        waiting = [pool.submit(pipe.receive), pool.submit(pipe.send, bytes(50_000_000))]
        assert not wait(waiting, timeout=0.2).done
        pipe.close()
        assert [type(call.exception(30)) for call in waiting] == [Unreachable, Unreachable]


def test_a_link_carries_on_after_a_thaw_and_reports_a_drop(sshd, connection):
    with Proxy(sshd.port) as proxy:
        pipe = open_pipe(sshd.endpoint(connection, port=proxy.port), ["cat"])
        proxy.freeze()
        pipe.send(b"held")
        proxy.thaw()
        assert pipe.receive() == b"held"
        proxy.drop()
        assert "the connection was lost" in read_to_end(pipe)[1].message
        pipe.close()


def test_a_closed_port_is_named(sshd, connection):
    port = free_port()
    assert f"port {port}: Connection refused" in str(refusal(sshd.endpoint(connection, port=port)))


@pytest.mark.slow
def test_a_silent_server_times_out(sshd, connection):
    with Proxy(sshd.port) as proxy:
        proxy.freeze()
        assert "timed out" in str(refusal(sshd.endpoint(connection, port=proxy.port, timeout=1)))
        assert proxy.connections == 1


def test_a_server_that_turns_a_connection_away_is_tried_again(sshd, connection):
    with Proxy(sshd.port) as proxy, ThreadPoolExecutor() as pool:
        proxy.drop(stay_down=True)
        login = pool.submit(logs_in, sshd.endpoint(connection, port=proxy.port))
        assert eventually(lambda: proxy.connections >= 2)
        proxy.thaw()
        assert login.result()


@pytest.mark.slow
@pytest.mark.usefixtures("sshd")
def test_a_burst_gets_through_a_server_that_limits_logins(tmp_path, connection):
    with running_sshd(tmp_path, [*QUICK, "MaxStartups 3"]) as server, ThreadPoolExecutor(6) as pool:
        assert all(pool.map(logs_in, [server.endpoint(connection)] * 6))


@pytest.mark.usefixtures("sshd")
def test_what_a_login_script_prints_is_not_the_programs_output(tmp_path, connection):
    chatty = 'ForceCommand printf Welcome; eval "$SSH_ORIGINAL_COMMAND"'
    with running_sshd(tmp_path, [*QUICK, chatty]) as server:
        assert logs_in(server.endpoint(connection))


@pytest.mark.slow
@pytest.mark.usefixtures("sshd")
def test_a_login_script_that_waits_for_input_times_out(tmp_path, connection):
    with running_sshd(tmp_path, [*QUICK, "ForceCommand read answer"]) as server:
        assert "did not finish within 6 s" in str(refusal(server.endpoint(connection, timeout=2)))


def test_an_interpreter_may_be_named_from_home_or_through_env(sshd):
    (sshd.home / "my echo").symlink_to("/bin/echo")
    assert run(sshd.endpoint(), "~/my echo", "a") == "a\n"
    assert run(sshd.endpoint(), "/usr/bin/env echo", "b") == "b\n"
