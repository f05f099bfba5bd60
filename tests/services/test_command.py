"""The `command` kind with a server on the host itself. tests/guest has it with Docker."""

import subprocess

import pytest

from sparkctl.agent import procfs
from sparkctl.agent.errors import AgentError
from sparkctl.agent.services import command, make_service
from sparkctl.agent.settings import CommandSettings, ContainerSettings, Launch
from tests.services.waiting import eventually
from tests.support import standin

READY = "Application startup complete"
STOP = "kill $(cat pid)"


@pytest.fixture
def command_service(install, port, folder, tmp_path):
    def make(*, listens=True, **settings):
        settings = CommandSettings(kind="command", **{"cwd": str(tmp_path), **settings})
        url = f"http://127.0.0.1:{port}"
        return make_service(Launch(url=url, service=settings, listens=listens), folder)

    yield make
    make(start="true", stop_timeout=1).stop()


@pytest.fixture
def background(install, port):
    """A `start` that returns at once, as most people's does."""
    return f"nohup {install.command(port)} >>serve.log 2>&1 & echo $! >pid"


def serving(service, port):
    service.start()
    loaded = eventually(lambda: standin.loaded(port))
    return procfs.find(loaded["pid"]), procfs.find(loaded["engine_pid"])


def test_looking_creates_nothing(command_service, folder):
    service = command_service(start="false", stop="false")
    service.check()
    assert not service.status().running
    assert service.log_tail(5) == []
    assert not folder.exists()


def test_a_start_that_stays_in_the_foreground_needs_no_stop(command_service, install, port):
    service = command_service(start=install.command(port))
    processes = serving(service, port)
    service.check()
    assert eventually(lambda: service.search_log([READY], 5)[READY])
    service.stop()
    assert not any(process.is_alive() for process in processes)
    assert service.status().detail == "stopped"


def test_a_start_that_returns_counts_as_running_while_the_model_loads(command_service, background):
    service = command_service(start=background, env={"STANDIN_START_SECONDS": "60"})
    service.start()
    first = service.status()
    service.start()
    assert first.running
    assert service.status().start_id == first.start_id


def test_the_log_is_of_the_latest_start(command_service, background, port, tmp_path):
    (tmp_path / "serve.log").write_text(f"{READY} long ago\n")
    service = command_service(start=background, stop=STOP, log_file="serve.log")
    serving(service, port)
    assert len(eventually(lambda: service.search_log([READY], 5)[READY])) == 1
    assert service.search_log(["long ago"], 5) == {"long ago": []}


def test_a_log_command_is_cut_at_the_start_too(command_service, tmp_path):
    (tmp_path / "all.log").write_text("old\n")
    service = command_service(start="echo new >>all.log; exit 1", log_command="cat all.log")
    service.start()
    eventually(lambda: not service.status().running)
    assert service.log_tail(5) == ["new"]


def test_a_failed_start_has_its_code_and_its_words(command_service):
    service = command_service(start="echo no such model; exit 4")
    service.start()
    eventually(lambda: not service.status().running)
    assert service.status().detail == "`start` exited with code 4"
    assert service.log_tail(5) == ["no such model"]


def test_a_crash_in_the_background_is_seen(command_service, background):
    env = {"STANDIN_CRASH": "1", "STANDIN_START_SECONDS": "0.5"}
    service = command_service(start=background, env=env, log_file="serve.log")
    service.start()
    eventually(lambda: not service.status().running)
    assert "failed to start" in "\n".join(service.log_tail(100))


def test_a_start_that_left_nothing_is_given_up_unless_a_server_loads_elsewhere(
    command_service, install, monkeypatch
):
    monkeypatch.setattr(command, "IDLE_PATIENCE", 0)
    init, machine = procfs.find(1), []  # Other tests start servers too.
    monkeypatch.setattr(procfs, "processes", lambda: [init, *machine])
    service = command_service(start="true")
    service.start()
    eventually(lambda: not service.status().running)
    with standin.serving(install, standin.free_port()) as elsewhere:
        machine.append(procfs.find(elsewhere.pid))
        assert service.status().running


def test_a_server_that_the_user_started_is_stopped_with_its_engine(
    command_service, background, port, tmp_path
):
    subprocess.run(background, shell=True, cwd=tmp_path, check=True)
    engine = procfs.find(eventually(lambda: standin.loaded(port))["engine_pid"])
    with pytest.raises(AgentError, match="needs a `stop`"):
        command_service(start=background).check()
    service = command_service(start=background, stop="kill -KILL $(cat pid)")
    assert service.status().detail == "started by somebody else"
    service.stop()
    assert not engine.is_alive()


def test_a_stop_is_judged_by_its_effect(command_service, install, port):
    command_service(start="true", stop="echo nothing runs; exit 1").stop()
    service = command_service(start="true", stop="echo wrong pid", stop_timeout=0.1)
    with standin.serving(install, port), pytest.raises(AgentError, match=r"still runs.*wrong pid"):
        service.stop()


def test_a_headless_rank_is_known_by_its_status(command_service, tmp_path):
    service = command_service(start="touch up", stop="rm up", status="test -e up", listens=False)
    assert not service.status().running
    service.start()
    eventually((tmp_path / "up").exists)
    assert service.status().running
    service.stop()
    assert not service.status().running


def test_commands_get_their_folder_and_variables_as_text(command_service, tmp_path):
    cwd = tmp_path / "it's $(here)"
    cwd.mkdir()
    env = {"WORD": "a 'b' $c"}
    command_service(stop='printf %s "$WORD" >said', cwd=str(cwd), env=env).stop()
    assert (cwd / "said").read_text() == "a 'b' $c"


@pytest.mark.parametrize(
    ("settings", "listens", "cause"),
    [
        ({"start": "serve 'model"}, True, "`start` is not valid shell"),
        ({"start": "serve", "cwd": "/no/such"}, True, "is not a folder"),
        ({"stop": "true"}, True, "has no `start`"),
        ({"stop": "true"}, False, "needs `container` or `status`"),
    ],
)
def test_what_would_fail_a_restart_is_refused_first(command_service, settings, listens, cause):
    with pytest.raises(AgentError, match=cause):
        command_service(listens=listens, **settings).check()


def test_a_status_that_cannot_run_is_no_answer(command_service):
    with pytest.raises(AgentError, match="`status` gave no answer"):
        command_service(start="true", status="./no-such-script").status()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "give `start` and `stop`"),
        ({"start": " "}, "start must be some text"),
        ({"start": "x", "image": "i"}, "give `container`"),
        ({"start": "x", "mod_dir": "/m"}, "need an `image`"),
        ({"start": "x", "log_file": "a", "log_command": "b"}, "only one of"),
        ({"container": "--all"}, "not the name of a container"),
        ({"container": "c", "container_log": "serve.log"}, "absolute path"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        CommandSettings(kind="command", **settings)


def test_a_container_that_lives_on_has_one_name():
    with pytest.raises(ValueError, match="not the name of a container"):
        ContainerSettings(kind="container", name="vllm*")
