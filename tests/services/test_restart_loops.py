"""A start line that runs the server again and again."""

import sys

import pytest

from sparkctl.agent.services import jobs, make_service
from sparkctl.agent.settings import CommandSettings, Launch, ProcessSettings
from tests.services.waiting import eventually
from tests.support import standin

LOOPS = {
    "while": "while :; do {server}; echo again; sleep 0.3; done",
    "until, in the background": "(until {server}; do echo again; sleep 0.3; done) &",
}


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("kind", ["process", "command"])
def test_a_loop_is_seen_and_stopped(kind, loop, install, port, folder):
    line = LOOPS[loop].format(server=install.command(port))
    env = {"STANDIN_CRASH": "1"}
    settings = {
        "process": ProcessSettings(kind="process", command=line, env=env),
        "command": CommandSettings(kind="command", start=line, env=env),
    }[kind]
    service = make_service(Launch(url=f"http://127.0.0.1:{port}", service=settings), folder)
    try:
        service.start()
        eventually(lambda: service.status().restarts)
        assert len(service.search_log(["again"], 9)["again"]) <= 2
    finally:
        service.stop()
    assert not service.status().running


def test_a_script_that_retries_something_else_is_no_loop(process_service, install, port):
    probe = f"{sys.executable} -c 'import time; time.sleep(0.1)' {port}"
    service = process_service(f"for try in 1 2 3; do {probe}; done; {install.command(port)}")
    service.start()
    eventually(lambda: service.status() and standin.loaded(port))
    assert service.status().restarts == 0


def test_what_an_engine_runs_twice_is_no_loop(process_service, port, tmp_path):
    (tmp_path / "registry.py").write_text("import time; time.sleep(0.1)\n")
    turns = f"for turn in 1 2 3; do {sys.executable} registry.py {port}; done; echo ran; sleep 60"
    line = """bash -c 'exec -a VLLM::APIServer sh -c "$TURNS"'"""
    service = process_service(line, cwd=str(tmp_path), env={"TURNS": turns})
    service.start()
    eventually(lambda: service.status() and service.log_tail(1) == ["ran"])
    assert service.status().restarts == 0


def test_a_warm_up_that_is_repeated_is_no_loop(process_service, install, port, tmp_path):
    (tmp_path / "warm.py").write_text("import time; time.sleep(0.1)\n")
    warm_up = f"sleep 0.5; for turn in 1 2 3; do {sys.executable} warm.py {port}; done; echo warm"
    service = process_service(f"{install.command(port)} & {warm_up}; wait", cwd=str(tmp_path))
    service.start()
    eventually(lambda: service.status() and service.search_log(["^warm"], 1)["^warm"])
    assert service.status().restarts == 0


def test_a_server_on_another_port_says_where(process_service, install):
    other = standin.free_port()
    service = process_service(install.command(other))
    service.start()
    eventually(lambda: standin.loaded(other))
    assert service.status().elsewhere == f"127.0.0.1, port {other}"


def test_a_rollout_into_a_loop_is_undone(lab):
    box = lab.add()
    service, tally = box.variables["vllm_service"], box.folder / "tally"
    service["command"] = f"while :; do echo >>{tally}; {service['command']}; sleep 0.5; done"
    lab.write_inventory()
    lab.serve(standin.marking("alpha"))
    lab.want(standin.CRASH)
    assert lab.run("rollout", "--yes", "--json", expect=1).outcomes == ["rolled-back"]
    assert box.marks() == {"alpha"}
    assert len(tally.read_text()) - 2 <= 3


def test_a_start_into_a_loop_is_stopped(lab):
    box = lab.add()
    service, broken = box.variables["vllm_service"], box.folder / "broken"
    loop = f"while :; do {service['command']}; sleep 0.5; done"
    service["command"] = f"[ -e {broken} ] && export STANDIN_CRASH=1; {loop}"
    lab.write_inventory()
    lab.serve()
    lab.run("stop")
    broken.touch()
    lab.run("start", expect=3)
    assert not jobs.Job(box.state_folder).runs()
