import json
import os
import shlex
import subprocess
import sys
from dataclasses import replace

import pytest
import yaml

from sparkctl.agent import procfs
from sparkctl.agent.discovery import commandline, launchers
from sparkctl.agent.discovery.findings import Compose, Container, Folder, Server, Unit
from sparkctl.agent.services import make_service
from sparkctl.agent.sites import make_site
from sparkctl.agent.store import state_folder
from sparkctl.doctor import Report, diagnose, findings
from sparkctl.doctor.suggestions import inventory_lines, suggest
from sparkctl.errors import BadInput
from sparkctl.inventory import load_inventory
from tests.services.waiting import eventually
from tests.support import standin

SERVER = Server(
    pid=7,
    user="me",
    python="/v/bin/python",
    argv=("/v/bin/python", "/v/bin/vllm", "serve", "m"),
    cwd="/home/me",
    env={},
    output_file=None,
    url="http://127.0.0.1:8000",
    rank=None,
)
KEPT = Container("vllm", "image:1", is_throwaway=False, runs_server=True, compose=None)


def doctor(project, *arguments, expect=0):
    command = [sys.executable, "-m", "sparkctl", "doctor", *arguments]
    ended = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert ended.returncode == expect, ended.stdout + ended.stderr
    return ended.stdout


def target(project, variables):
    (project / "inventory").mkdir(exist_ok=True)
    hosts = {"all": {"hosts": {"box": variables}}}
    (project / "inventory/hosts.yml").write_text(yaml.safe_dump(hosts))
    inventory = load_inventory([], project)
    return inventory.target(inventory.hosts["box"])


def failures(project, variables):
    [report] = diagnose([target(project, variables)])
    return {each.check: each.detail for each in report.findings if each.state == "fail"}


@pytest.fixture
def variables(install, port, tmp_path):
    return {
        "ansible_connection": "local",
        "ansible_python_interpreter": sys.executable,
        "vllm_python": str(install.python),
        "vllm_url": f"http://127.0.0.1:{port}",
        "vllm_service": {"kind": "process", "command": install.command(port, "--api-key", "right")},
        "sparkctl_state_dir": str(tmp_path / "state"),
    }


@pytest.fixture
def start(port, tmp_path):
    """Starts the service of a `Launch`, as a rollout would."""
    started = []

    def start(launch):
        started.append(make_service(launch, state_folder(launch, make_site(launch, tmp_path).key)))
        started[-1].start()
        eventually(lambda: standin.loaded(port))

    yield start
    for service in started:
        service.stop()


def test_the_lines_for_a_bare_host_hide_secrets_and_start_the_same_server(
    install, port, tmp_path, start, monkeypatch
):
    odd = """{{ lookup('env', 'HOME') }} it's $HOME"""
    env = {"HF_TOKEN": "hf_hidden", "ODD": odd}
    flags = ["--load-format", odd]
    bare = ["--hosts", "box,", "-e", "ansible_connection=local"]
    with standin.serving(install, port, *flags, "--api-key", "swordfish", env=env) as server:
        shown = doctor(tmp_path, *bare)
    assert f"pid {server.pid}" in shown
    assert "sparkctl adopt" in shown
    assert "swordfish" not in shown
    assert "hf_hidden" not in shown
    hosts = yaml.safe_load(shown[shown.index("# For inventory") :])["all"]["hosts"]
    [found] = [host for host in hosts.values() if host["vllm_url"].endswith(f":{port}")]
    monkeypatch.setenv("VLLM_API_KEY", "new-key")
    monkeypatch.setenv("HF_TOKEN", "hf_new")
    box = target(tmp_path, found | {"sparkctl_state_dir": str(tmp_path / "state")})
    assert shlex.split(box.launch.service.command) == shlex.split(install.command(port, *flags))
    assert box.launch.service.env["ODD"] == odd
    start(box.launch)
    report = json.loads(doctor(tmp_path, "--json"))["hosts"]["box"]
    states = {each["check"]: each["state"] for each in report["checks"]}
    assert {states[check] for check in ("vllm", "rights", "service", "api")} == {"ok"}
    assert [
        each["in_inventory"] for each in report["servers"] if f":{port}:" in each["summary"]
    ] == [True]


def test_a_server_that_another_host_of_the_machine_describes_is_not_new(
    tmp_path, variables, port, start
):
    described = target(tmp_path, variables)
    start(described.launch)
    other = target(tmp_path, variables | {"vllm_url": f"http://127.0.0.1:{standin.free_port()}"})
    assert f":{port}\n" in inventory_lines([other], list(diagnose([other])))
    assert inventory_lines([other] * 2, list(diagnose([other] * 2))).count(f":{port}\n") == 1
    both = [other, described]
    assert f":{port}\n" not in inventory_lines(both, list(diagnose(both)))


def test_a_wrong_or_missing_key_fails(tmp_path, variables, start):
    start(target(tmp_path, variables).launch)
    assert "wants an API key" in failures(tmp_path, variables)["api"]
    assert "rejects" in failures(tmp_path, variables | {"vllm_api_key": "wrong"})["api"]


def test_a_stranger_on_the_port_fails_and_is_never_sent_the_key(tmp_path, variables, install, port):
    with standin.serving(install, port) as stranger:
        failed = failures(tmp_path, variables | {"vllm_api_key": "right"})
        assert not standin.loaded(port)["requests"]
    assert f"pid {stranger.pid}" in failed["service"]
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize(
    ("name", "check"), [("vllm_python", "vllm"), ("ansible_python_interpreter", "connection")]
)
def test_a_missing_interpreter_is_named(tmp_path, variables, name, check):
    assert "/no/python" in failures(tmp_path, variables | {name: "/no/python"})[check]


def test_an_unreachable_host_exits_1(tmp_path, port):
    shown = doctor(tmp_path, "--hosts", "me@127.0.0.1,", "-e", f"ansible_port={port}", expect=1)
    assert "refused" in shown.lower()


@pytest.mark.parametrize(("free", "state"), [(2**20, "fail"), (2**28, "warn"), (2**33, "ok")])
def test_the_fullest_disk_is_judged(free, state):
    finding = findings.disk([Folder("/roomy", True, 2**40), Folder("/tight", True, free)])
    assert (finding.state, finding.detail.split()[-1]) == (state, "/tight")


@pytest.mark.parametrize(
    ("user", "unit_user", "is_user", "line"),
    [
        ("root", "spark", False, '+"/a b/100%%/gate"'),
        ("spark", "other", False, '+"/a b/100%%/gate"'),
        ("spark", "spark", False, '"/a b/100%%/gate"'),
        ("spark", "", True, '"/a b/100%%/gate"'),
    ],
)
def test_the_boot_gate_runs_as_root_only_where_it_must(user, unit_user, is_user, line):
    shown = f"User={unit_user}\n"
    finding = findings.boot_gate(shown, "/a b/100%/gate", user, installed=True, is_user=is_user)
    assert finding.hint.endswith(f"ExecStartPre={line}")


@pytest.mark.parametrize(
    ("line", "is_server"),
    [
        ("/v/bin/python3 /v/bin/vllm serve m", True),
        ("python3.12 -u -X utf8 -m vllm.entrypoints.openai.api_server --model m", True),
        ("python -m vllm.entrypoints.cli.main serve", True),
        ("python /v/bin/vllm bench serve", False),
        ("python launch.py vllm serve", False),
        ("python -c 'vllm serve'", False),
        ("sh -c 'vllm serve m'", False),
        ("docker run image vllm serve m", False),
        ("python", False),
    ],
)
def test_only_the_serving_interpreter_is_a_server(line, is_server):
    assert commandline.is_server(shlex.split(line)) is is_server


@pytest.mark.parametrize(
    "flags", ["--api-key S", "--api_key=S", "--api-key S S2", "--api-k S", "--hf-token S"]
)
def test_every_spelling_of_a_secret_flag_is_left_out(flags):
    argv, env = commandline.without_secrets(["serve", *flags.split(), "--port", "1"], {})
    assert argv == ("serve", "--port", "1")
    assert list(env.values()) == [None]


def test_no_secret_among_the_variables_is_kept():
    given = {"HF_TOKEN": "S", "HF_ENDPOINT": "https://u:S@h", "VLLM_MAX_TOKENS": "8"}
    argv, env = commandline.without_secrets(["s3://u:S@bucket"], given)
    assert env == {"HF_TOKEN": None, "HF_ENDPOINT": None, "VLLM_MAX_TOKENS": "8"}
    assert argv == ("s3://u:<redacted>@bucket",)


@pytest.mark.parametrize(
    ("changes", "kind", "become"),
    [
        ({}, "process", None),
        ({"user": "other"}, "process", "other"),
        ({"unit": Unit("vllm.service", False, "/var/log/v")}, "systemd", "root"),
        ({"unit": Unit("vllm.service", True, None)}, "systemd", None),
        ({"container": KEPT, "user": "root"}, "container", None),
        ({"container": replace(KEPT, runs_server=False)}, "container", None),
        (
            {"container": replace(KEPT, compose=Compose("p", "s", "/p", ("c.yml",), "2.29.1"))},
            "command",
            None,
        ),
    ],
)
def test_what_is_suggested_loads_as_an_inventory(tmp_path, changes, kind, become):
    box = target(tmp_path, suggest(replace(SERVER, **changes), "me", []).variables)
    assert box.launch.service.kind == kind
    assert (box.endpoint.become and box.endpoint.become.user) == become


def test_a_launcher_that_is_not_known_is_never_made_up(tmp_path):
    server = replace(SERVER, container=replace(KEPT, is_throwaway=True))
    with pytest.raises(BadInput, match="vllm_launch_command"):
        target(tmp_path, suggest(server, "me", []).variables)


@pytest.mark.parametrize(
    ("version", "program"), [("1.29.2", "docker-compose"), ("2.29.1", "docker compose")]
)
def test_compose_is_called_by_the_name_that_made_the_container(version, program):
    container = replace(KEPT, compose=Compose("p", "s", "/p", ("c.yml",), version))
    service = suggest(replace(SERVER, container=container), "me", []).variables["vllm_service"]
    assert service["stop"] == f"{program} -p p -f c.yml stop s"


def found_by_labels(**labels):
    labels = {"project": "p", "service": "s", "project.working_dir": "/p", **labels}
    labels = {f"com.docker.compose.{name}": value for name, value in labels.items()}
    details = {
        "Name": "/vllm",
        "Config": {"Image": "i", "Env": None, "Labels": labels},
        "HostConfig": {"AutoRemove": False},
        "State": {"Pid": os.getpid()},
    }
    container = launchers.container_of(procfs.find(os.getpid()), details)
    return suggest(replace(SERVER, container=container), "me", []).variables["vllm_service"]


@pytest.mark.parametrize(
    ("files", "env_files", "options"),
    [
        ("/p/a.yml,/q/b.yml", "", "-f /p/a.yml -f /q/b.yml"),
        ("/p/a.yml", "/p/x.env,/p/y.env", "-f /p/a.yml --env-file /p/x.env --env-file /p/y.env"),
        ("/p/gpu/a.yml", "", "-f /p/gpu/a.yml --project-directory /p"),
    ],
)
def test_compose_gets_the_options_that_made_the_container(files, env_files, options):
    labels = {"project.config_files": files, "project.environment_file": env_files}
    start = found_by_labels(**labels)["start"]
    assert start == f"docker compose -p p {options} up -d --force-recreate s"


@pytest.mark.parametrize("labels", [{}, {"project.config_files": "/p/a.yml", "oneoff": "True"}])
def test_a_container_that_compose_up_did_not_make_is_not_left_to_it(labels):
    assert found_by_labels(**labels)["kind"] == "container"


def test_a_server_started_by_exec_keeps_its_folder_and_its_own_variables(tmp_path):
    odd = "it's {{ 1 }} $HOME"
    server = replace(
        SERVER,
        python="sh",
        argv=("sh", "-c", 'pwd; echo "$VLLM_OWN"; echo "${VLLM_PRESET-left to the container}"'),
        cwd=str(tmp_path),
        env={"VLLM_OWN": odd, "VLLM_PRESET": "1", "HF_TOKEN": None},
        container=replace(KEPT, runs_server=False, inherited=("VLLM_PRESET",)),
    )
    found = suggest(server, "me", [])
    command = target(tmp_path, found.variables).launch.service.command
    said = subprocess.check_output(command, shell=True, text=True)
    assert said.splitlines() == [str(tmp_path), odd, "left to the container"]
    assert found.notes[1:] == ["Put HF_TOKEN in the container's environment."]
    [_, unseen] = suggest(replace(server, cwd="", env={}), "me", []).notes
    assert "ansible_become" in unseen


def test_two_servers_from_images_get_a_mod_folder_each(tmp_path):
    container = replace(KEPT, compose=Compose("p", "s", "/p", ("c.yml",), "2.29.1"))
    report = Report("box", [], [suggest(replace(SERVER, container=container), "me", [])] * 2)
    lines = inventory_lines([target(tmp_path, {"ansible_connection": "local"})], [report])
    hosts = yaml.safe_load(lines)["all"]["hosts"].values()
    assert len({make_site(target(tmp_path, host).launch, tmp_path).key for host in hosts}) == 2


@pytest.mark.parametrize("rank", ["solo", "node_0", "node_1"])
def test_sparkruns_container_is_named_so_that_its_next_one_is_found(rank):
    container = replace(KEPT, name=f"sparkrun_1f2e3d_9a8b_{rank}", runs_server=False)
    service = suggest(replace(SERVER, container=container), "me", []).variables["vllm_service"]
    assert (service["kind"], service["container"]) == ("command", f"sparkrun_*_{rank}")
