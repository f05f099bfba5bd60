import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import nullcontext

import pytest

from sparkctl.agent import procfs
from sparkctl.agent.errors import AgentError
from sparkctl.agent.messages import CommandResult
from sparkctl.agent.services import jobs, logind, make_service
from sparkctl.agent.services.launcher import Launcher
from sparkctl.agent.services.logs import Mark
from sparkctl.agent.settings import CommandSettings, Launch, ProcessSettings
from tests.services.waiting import eventually
from tests.support import standin


def serving(service, port):
    service.start()
    loaded = eventually(lambda: standin.loaded(port))
    return procfs.find(loaded["pid"]), procfs.find(loaded["engine_pid"])


def finished(service):
    service.start()
    eventually(lambda: not service.status().running)
    return service


def printed_process(service):
    service.start()
    return procfs.find(int(eventually(lambda: service.log_tail(1))[0]))


@pytest.mark.parametrize(
    ("uid", "settings", "is_refused"),
    [
        (65534, ["b true", "as 0", "as 0"], True),
        (65534, ["b false", "as 0", "as 0"], False),
        (65534, ["b true", "as 0", 'as 1 "nobody"'], False),
        (65534, ["b false", 'as 1 "nobody"', "as 0"], True),
        (0, ["b true", "as 0", "as 0"], False),
    ],
)
def test_a_server_that_would_end_at_logout_is_refused(
    process_service, tmp_path, monkeypatch, uid, settings, is_refused
):
    (tmp_path / "cgroup").write_text(f"0::/user.slice/user-{uid}.slice/session-7.scope\n")
    monkeypatch.setattr(logind, "_OWN_GROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(logind, "run", lambda *_: CommandResult(0, "\n".join(settings)))
    with pytest.raises(AgentError, match="KillExcludeUsers") if is_refused else nullcontext():
        process_service().check()


def test_a_host_may_have_no_service(folder):
    assert make_service(Launch(), folder) is None


def test_looking_creates_nothing(process_service, folder):
    service = process_service()
    service.check()
    service.stop()
    assert not service.status().running
    assert service.log_tail(5) == []
    assert service.search_log(["x"], 1) == {"x": []}
    assert not folder.exists()


def test_another_agent_sees_and_stops_what_one_started(process_service, port):
    before = time.time()
    parent, engine = serving(process_service(), port)
    status = process_service().status()
    assert (status.running, status.foreign) == (True, None)
    assert before - 1 <= status.started_at <= time.time() + 1
    assert parent.session != os.getsid(0)
    process_service().stop()
    assert not parent.is_alive()
    assert not engine.is_alive()
    assert process_service().status().detail == "stopped"


def test_starting_twice_starts_one(process_service):
    service = process_service("sleep 60")
    service.start()
    first = service.status().start_id
    service.start()
    assert service.status().start_id == first


def test_each_start_has_its_own_id_and_log_and_few_are_kept(process_service, folder):
    ids = set()
    for number in range(jobs.KEPT_STARTS + 2):
        service = finished(process_service(f"echo start {number}"))
        assert service.search_log(["start"], 9) == {"start": [f"start {number}"]}
        ids.add(service.status().start_id)
    assert len(ids) == jobs.KEPT_STARTS + 2
    assert len(list(folder.glob("logs/*.log"))) == jobs.KEPT_STARTS
    assert (folder / "logs/latest").read_text() == f"start {number}\n"
    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.glob("logs/*.log"))} == {0}


def test_the_command_gets_its_path_folder_and_variables(process_service, install, tmp_path):
    text = "$(echo no) 'a' \"b\""
    command = 'command -v python; pwd; echo "$TEXT"; cat; echo "$#:$SPARKCTL_COMMAND" >&2'
    service = finished(process_service(command, cwd=str(tmp_path), env={"TEXT": text}))
    assert service.log_tail(9) == [str(install.python), str(tmp_path), text, "0:"]


def test_a_secret_in_the_command_is_in_no_command_line(process_service, folder):
    process_service("KEY=swordfish sleep 60").start()
    start = jobs.Job(folder).latest()
    eventually(lambda: "sleep" in {member.name for member in start.members()})
    assert not any("swordfish" in " ".join(member.argv()) for member in start.members())


@pytest.mark.parametrize(
    ("command", "detail"),
    [("exit 3", "exited with code 3"), ("no-such", "code 127"), ("sh -c 'kill -9 $$'", "SIGKILL")],
)
def test_status_says_how_it_ended(process_service, command, detail):
    assert detail in finished(process_service(command)).status().detail


def test_a_server_that_ignores_sigterm_is_killed(process_service, port):
    service = process_service(env={"STANDIN_IGNORE_SIGTERM": "1"}, stop_timeout=0.1)
    processes = serving(service, port)
    service.stop()
    assert not any(process.is_alive() for process in processes)


def test_a_server_gets_to_shut_down_even_if_it_is_suspended(process_service):
    script = 'trap "echo farewell; exit" TERM; echo $$; while :; do sleep 0.05; done'
    service = process_service(f"sh -c '{script}'")
    printed_process(service).send(signal.SIGSTOP)
    service.stop()
    assert service.log_tail(1) == ["farewell"]


@pytest.mark.parametrize("then", ["stop", "start"])
def test_an_engine_that_outlived_its_parent_is_stopped(process_service, port, then):
    service = process_service()
    parent, engine = serving(service, port)
    engine.send(signal.SIGSTOP)
    parent.send(signal.SIGKILL)
    eventually(lambda: not service.status().running)
    assert engine.is_alive()
    getattr(service, then)()
    assert not engine.is_alive()


@pytest.mark.parametrize("escape", ["", "setsid", "env -i", "timeout 60"])
def test_a_server_put_in_the_background_is_still_the_services(process_service, folder, escape):
    service = process_service(f"{escape} sh -c 'echo $$; exec sleep 60' &")
    process = printed_process(service)
    eventually(lambda: process.argv()[0] == "sleep" and (process.environment() or "env" in escape))
    eventually(lambda: not jobs.Job(folder).runs())
    assert service.status().running
    service.stop()
    assert not process.is_alive()


@pytest.mark.parametrize("listens", [True, False], ids=["head", "worker"])
def test_ray_alone_is_a_server_only_on_a_worker(process_service, folder, tmp_path, listens):
    """vLLM exits with 0 when its engine dies, and `ray start` before it has left daemons."""
    raylet = tmp_path / "site-packages/ray/raylet"
    raylet.parent.mkdir(parents=True)
    raylet.symlink_to(shutil.which("sh"))
    os.mkfifo(tmp_path / "never")
    command = f"{raylet} -c 'echo $$; read line <{tmp_path}/never' &"
    service = process_service(command, listens=listens)
    printed_process(service)
    eventually(lambda: not jobs.Job(folder).runs())
    assert service.status().running is not listens


def test_a_daemon_that_a_launcher_left_neither_dies_nor_blocks_its_next_start(folder):
    """Such as a tmux server, or a master connection of SSH."""
    settings = CommandSettings(kind="command", start="setsid sh -c 'echo $$; exec sleep 60' &")
    launch, daemons = Launcher(settings, Launch(), folder), []
    try:
        for _ in range(2):
            launch.begin(Mark(), since=0)
            daemons.append(procfs.find(int(eventually(lambda: b"".join(launch.job.output())))))
            launch.end(had_container=False)
        assert daemons[0] != daemons[1]
        assert all(daemon.is_alive() for daemon in daemons)
    finally:
        for daemon in daemons:
            daemon.send(signal.SIGKILL)


def test_a_stranger_on_the_port_is_named_and_left_alone(process_service, install, port):
    service = finished(process_service("true"))
    with standin.serving(install, port, "--api-key", "swordfish") as stranger:
        foreign = service.status().foreign
        assert f"pid {stranger.pid}" in foreign
        assert "swordfish" not in foreign
        service.stop()
        with pytest.raises(AgentError, match=f"port {port} is held by .*sparkctl doctor"):
            service.start()
        assert stranger.poll() is None


def test_a_stranger_is_not_mistaken_for_a_server_that_loads(process_service, port):
    service = process_service("sleep 60")
    service.start()
    with socket.create_server(("127.0.0.1", port)):
        assert f"pid {os.getpid()}" in service.status().foreign
        assert process_service(listens=False).status().foreign is None


def test_the_same_port_on_another_address_is_no_conflict(process_service, port):
    with socket.create_server(("127.0.0.2", port)):
        assert process_service().status().foreign is None


@pytest.mark.parametrize("other", ["start time", "boot"])
def test_a_reused_pid_is_never_killed(process_service, folder, other):
    with subprocess.Popen(["sleep", "60"], start_new_session=True) as stranger:
        ticks = procfs.find(stranger.pid).start_ticks - (other == "start time")
        boot = "0-0" if other == "boot" else procfs.boot_id()
        start = jobs.Start(folder, 1, procfs.Process(stranger.pid, ticks), boot)
        start.folder.mkdir(parents=True)
        start.record.touch()
        assert not process_service().status().running
        process_service().stop()
        assert stranger.poll() is None
        stranger.kill()


def test_a_zombie_is_gone():
    with subprocess.Popen(["true"]) as child:
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert os.path.exists(f"/proc/{child.pid}")
        assert procfs.find(child.pid) is None


def test_an_agent_killed_at_any_line_of_a_start_leaves_nothing_untracked(process_service, tmp_path):
    """Whatever runs the command holds a pipe, so the pipe's end shows that all of it is gone."""
    fifo = tmp_path / "fifo"
    os.mkfifo(fifo)
    service = process_service(f"exec sleep 60 >{fifo}")
    outcomes = set()
    with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as held:
        for line in range(1, 200):
            killed = _start_and_die_at(service, line)
            time.sleep(0.01)
            outcomes.add(service.status().running)
            service.stop()
            assert held.read(1) == b""
            if not killed:
                break
    assert not killed
    assert outcomes == {False, True}


def _start_and_die_at(service, line):
    def trace(frame, event, _):
        nonlocal line
        line -= event == "line"
        if not line:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace if frame.f_code.co_name in ("start", "_spawn") else None

    if not (agent := os.fork()):
        try:
            sys.settrace(trace)
            service.start()
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(agent, 0)[1])


def test_a_missing_cwd_is_found_before_any_stop(process_service, tmp_path):
    service = process_service(cwd=str(tmp_path / "gone"))
    for step in (service.check, service.start):
        with pytest.raises(AgentError, match="gone"):
            step()
    assert not service.status().running


@pytest.mark.parametrize(
    "bad", [{"command": " "}, {"env": {"A=B": ""}}, {"stop_timeout": float("nan")}]
)
def test_bad_settings_are_refused_by_name(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        ProcessSettings(**{"kind": "process", "command": "vllm serve", **bad})
