"""What a user's start line is given, and what sparkctl reads from it."""

import os
import shutil
from dataclasses import replace

import pytest

from sparkctl.agent import procfs
from sparkctl.agent.errors import AgentError
from sparkctl.agent.services import make_service
from sparkctl.agent.services.start_line import StartLine
from sparkctl.agent.services.systemctl import _parse_definition
from sparkctl.agent.settings import CommandSettings, Launch, ManagedSettings, ProcessSettings
from tests.services.waiting import eventually
from tests.support import standin

AWKWARD = ("--speculative-config", """{"a": "it's $(x) `y`\n"}""")
KINDS = {
    "process": lambda line, **more: ProcessSettings(kind="process", command=line, **more),
    "command": lambda line, **more: CommandSettings(kind="command", start=line, **more),
}


@pytest.fixture
def started(install, port, folder):
    services = []

    def start(settings, **more):
        url = f"http://127.0.0.1:{port}"
        launch = Launch(vllm_python=str(install.python), url=url, service=settings, **more)
        if launch.files:
            launch.files_folder(folder).mkdir(parents=True)
        services.append(make_service(launch, folder))
        services[-1].check()
        services[-1].start()
        return launch

    yield start
    for service in services:
        service.stop()


@pytest.mark.parametrize("kind", KINDS)
def test_a_line_gets_the_plays_arguments_and_files(kind, started, folder, tmp_path):
    line = f'printf "%s|" "$@" "$SPARKCTL_FILES" >{tmp_path}/draft; mv {tmp_path}/draft said'
    settings = KINDS[kind](line, cwd=str(tmp_path))
    launch = started(settings, model="a b", args={"x": AWKWARD}, files={"t.jinja": "00"})
    eventually((tmp_path / "said").exists)
    words = ["a b", *AWKWARD, str(launch.files_folder(folder)), ""]
    assert (tmp_path / "said").read_text() == "|".join(words)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("line", ["vllm serve m", "sh -c 'vllm serve \"$@\"'", 'vllm # "$@"'])
def test_keys_that_a_line_would_ignore_are_refused_by_name(kind, line, folder):
    launch = Launch(service=KINDS[kind](line), args={"x": ("--x",)}, files={"t": "00"})
    with pytest.raises(AgentError, match="play's `args` and `files` can't reach"):
        make_service(launch, folder).check()


def test_a_line_may_take_only_the_files(folder):
    settings = KINDS["process"]("vllm serve m --chat-template $SPARKCTL_FILES/t")
    make_service(Launch(service=settings, files={"t": "00"}), folder).check()


@pytest.mark.parametrize("files", [{}, {"t.jinja": "00"}])
def test_sparkctl_runs_vllm_serve_itself(started, port, folder, files):
    env = {"LD_BIND_NOW": "1", "VLLM_CACHE_ROOT": "~/cache"}
    args = {"port": ("--port", str(port)), "speculative-config": ("--speculative-config", "{ }")}
    launch = started(ManagedSettings(kind="managed", env=env), model="m", args=args, files=files)
    server = standin_process(port)
    assert server.argv()[1:] == ["-m", "vllm.entrypoints.cli.main", "serve", *launch.arguments]
    assert server.environment()["LD_BIND_NOW"] == "1"
    assert server.environment()["VLLM_CACHE_ROOT"] == os.path.expanduser("~/cache")
    assert server.link("cwd") == str(launch.files_folder(folder) if files else folder)
    make_service(replace(launch, service=KINDS["process"]("other")), folder).stop()
    assert not server.is_alive()


def test_the_vllm_script_of_the_venv_comes_first(folder, tmp_path):
    script = tmp_path / "vllm"
    script.write_text('#!/bin/sh\necho script "$@"\n')
    script.chmod(0o755)
    settings = ManagedSettings(kind="managed")
    service = make_service(
        Launch(vllm_python=f"{tmp_path}/python", service=settings, model="m"), folder
    )
    service.start()
    assert eventually(lambda: service.log_tail(1)) == ["script serve m"]


def standin_process(port):
    return procfs.find(eventually(lambda: standin.loaded(port))["pid"])


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("nohup ./run.sh >serve.log 2>&1 & echo $! >pid", "run.sh c.yaml"),
        ("cd sub && sudo -n bash ../run.sh", "run.sh"),
        ("A=1 exec $HOME/run.sh | tee c.yaml", "run.sh"),
        (". ./.env; vllm serve m --chat_template=t.jinja", ".env t.jinja"),
        ("tmux new -d -s vllm './run.sh >serve.log'", "run.sh c.yaml"),
        ("sudo -u me numactl -i all ./run.sh", "run.sh c.yaml"),
        ("python3 -u serve.py --log serve.log", "serve.py"),
        ("python3 -m vllm serve serve.py", ""),
        ("sh -c 'vllm serve --config ~/c.yaml'", "c.yaml"),
        ("docker compose up -d", "compose.yaml .env"),
        ("docker compose -f sub/stack.yml up -d; docker compose -f sub/stack.yml logs -f pid", "S"),
        ("docker run --env-file .env image --config c.yaml", ".env"),
        ("sub/outer.sh", "sub/outer.sh sub/stack.yml"),
        ("envsubst <t.jinja >c.yaml; vllm serve --config c.yaml", ""),
        ("cat <<END >c.yaml\n./run.sh\nEND\nvllm serve --config c.yaml", ""),
        ("./binary --config $SPARKCTL_FILES/c.yaml # ./run.sh", ""),
    ],
)
def test_the_files_that_a_start_reads(line, expected, tmp_path):
    (tmp_path / "sub").mkdir()
    names = "c.yaml t.jinja .env serve.py serve.log pid compose.yaml sub/stack.yml"
    texts = dict.fromkeys(names.split(), "# text\n") | {
        "run.sh": "#!/bin/sh\nexec vllm serve \\\n  --config c.yaml\n",
        "sub/outer.sh": '#!/bin/bash\ncd "$(dirname "$0")"\ndocker-compose -f stack.yml up\n',
        "binary": "\x7fELF\0",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(f"{text}# café\n", encoding="latin-1")
    env = {"HOME": str(tmp_path), "SPARKCTL_FILES": str(tmp_path)}
    found = StartLine(line, str(tmp_path), env).files()
    assert found == [tmp_path / name for name in expected.replace("S", "sub/stack.yml").split()]


@pytest.mark.parametrize(
    ("line", "gone"),
    [
        ("./run.sh", "run.sh"),
        ("docker compose -f stack.yml up", "stack.yml"),
        ("vllm serve m --config c.yaml", "c.yaml"),
        ("[ -x ./hook.sh ] && ./hook.sh; vllm serve m", None),
        ("docker exec box /workspace/run.sh", None),
        ("cd $(mktemp -d) && ./made.sh", None),
        ("vllm serve m --chat-template '{{ messages }}'", None),
    ],
)
def test_a_file_that_a_start_needs_and_lacks_is_an_obstacle(line, gone, tmp_path):
    expected = [f"{tmp_path / gone}, which its start needs, is gone"] if gone else []
    assert StartLine(line, str(tmp_path)).obstacles() == expected


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("lost", ["model", "cached model", "cwd"])
def test_what_the_running_server_has_lost_is_an_obstacle(
    kind, lost, started, install, port, folder, tmp_path
):
    cached = tmp_path / "hf/hub/models--org--name"
    folders = {"model": tmp_path / "model", "cached model": cached, "cwd": tmp_path / "cwd"}
    for each in (*folders.values(), cached / "snapshots/1", cached.parent / ".locks" / cached.name):
        each.mkdir(parents=True)
    (cached / "snapshots/1/model.safetensors").touch()
    line = install.command(port, "org/name" if lost == "cached model" else str(folders["model"]))
    line = line.replace(f"--port {port} ", "") + f" --port {port}"
    settings = KINDS[kind](line, cwd=str(folders["cwd"]), env={"HF_HOME": f"{tmp_path}/hf"})
    service = make_service(started(settings), folder)
    standin_process(port)
    assert service.restart_obstacles() == []
    shutil.rmtree(folders[lost])
    [sentence] = service.restart_obstacles()
    assert str(cached.parent if lost == "cached model" else folders[lost]) in sentence


@pytest.mark.parametrize("kind", KINDS)
def test_the_settings_that_a_server_really_runs_with(kind, started, folder, tmp_path):
    real = KINDS[kind]("sleep 60", cwd=f"{tmp_path}/.", env={"A": "1", "B": "2", "PATH": "/bin"})
    launch = started(real)
    assert make_service(launch, folder).running_settings() == real
    edited = KINDS[kind]("sleep 61", env={"A": "9", "C": "3", "PATH": "/bin"})
    found = make_service(replace(launch, service=edited), folder).running_settings()
    assert found == replace(real, cwd=str(tmp_path))


def test_a_units_definition_is_read_from_systemctl_show():
    unit = _parse_definition(
        "ExecStartPre={ path=/x ; argv[]=/x ; ignore_errors=yes ; pid=0 }\n"
        "ExecStart={ path=/bin/sh ; argv[]=/bin/sh -c ./run.sh >log ; ignore_errors=no ; pid=0 }\n"
        'Environment=A=1 "B=two words"\n'
        "EnvironmentFiles=/etc/a (ignore_errors=no)\n"
        "EnvironmentFiles=/etc/b (ignore_errors=yes)\n"
        "WorkingDirectory=/srv\nFragmentPath=/u/v.service\nDropInPaths=/u/v.service.d/1.conf\n"
    )
    assert unit.unit_files == ["/u/v.service", "/u/v.service.d/1.conf"]
    assert unit.environment_files == {"/etc/a": True, "/etc/b": False}
    assert unit.commands == ["./run.sh >log"]
    assert (unit.cwd, unit.env) == ("/srv", {"A": "1", "B": "two words"})
