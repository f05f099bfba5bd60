"""The sandbox's commands, with the stand-in as the user's own vLLM."""

import json
import shutil
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support import standin
from tests.transport.talk import eventually


def server_pids(project):
    loaded = [standin.loaded(urlsplit(target.launch.url).port) for target in project.targets()]
    return [each and each["pid"] for each in loaded]


def assert_no_trace(project):
    assert not project.processes()
    assert not project.inventory.exists()
    assert not (project.folder / ".sparkctl").exists()


@pytest.mark.slow
def test_up_serves_separate_installs_and_down_leaves_nothing(project, own_python):
    report = json.loads(project.run("sandbox", "up", "--python", own_python, "--json").stdout)
    assert list(report["hosts"]) == ["sandbox1", "sandbox2"]
    assert len({*server_pids(project)} - {None}) == 2
    roots = [host["site_packages"] for host in report["hosts"].values()]
    roots += own_python.parents[1].glob("lib/*/site-packages")
    assert len({Path(root, "vllm/envs.py").stat().st_ino for root in roots}) == 3

    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as bystander:
        assert json.loads(project.run("sandbox", "down", "--json").stdout) == {"removed": True}
        assert bystander.poll() is None
        bystander.communicate(b"\n")
    assert_no_trace(project)
    assert "no sandbox" in project.run("sandbox", "down").stdout


@pytest.mark.slow
def test_a_second_up_starts_only_what_is_not_running(project, own_python):
    project.run("sandbox", "up", "--python", own_python, "--count", 1)
    pids, running, inventory = server_pids(project), project.processes(), project.inventory.stat()
    assert "rollout --hosts lab" in project.run("sandbox", "up").stdout
    assert server_pids(project) == pids
    assert eventually(lambda: project.processes() <= running)

    refusal = project.run("sandbox", "up", "--count", 3, expect=1)
    assert "already has a sandbox with --count 1" in refusal.stderr
    assert server_pids(project) == pids

    project.stop_processes()  # As a reboot does.
    project.run("sandbox", "up")
    assert server_pids(project) not in (pids, [None])
    assert project.inventory.stat().st_mtime_ns == inventory.st_mtime_ns


@pytest.mark.slow
def test_a_server_that_crashes_gives_its_cause_and_leaves_nothing(project, own_python):
    (project.folder / "crash").touch()
    failure = project.run("sandbox", "up", "--python", own_python, expect=1).stderr
    assert "sandbox1 did not come up: the server exited: ImportError: no kernels" in failure
    assert_no_trace(project)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_up_leaves_nothing(project, own_python, number):
    (project.folder / "hang").touch()
    with project.start("sandbox", "up", "--python", own_python, "--count", 1) as command:
        assert eventually(lambda: any(project.folder.glob(".sparkctl/**/logs/latest")), 120)
        assert "another `sparkctl sandbox`" in project.run("sandbox", "down", expect=1).stderr
        command.send_signal(number)
        assert "Traceback" not in command.communicate()[1]
    assert command.returncode == 130
    assert_no_trace(project)


@pytest.mark.slow
def test_deleting_the_project_stops_its_servers(project, own_python):
    project.run("sandbox", "up", "--python", own_python, "--count", 1)
    assert project.processes()
    shutil.rmtree(project.folder, ignore_errors=True)
    assert eventually(lambda: not project.processes(), 60)


@pytest.mark.slow
def test_real_hosts_in_lab_are_pointed_out_and_kept_apart(project, own_python):
    project.inventory.parent.mkdir()
    real = project.inventory.with_name("real.ini")
    real.write_text("[lab]\nmine ansible_connection=local\n[lab:vars]\nansible_become=true\n")
    ended = project.run("sandbox", "up", "--python", own_python, "--count", 1)
    assert "rollout --hosts sandbox" in ended.stdout
    assert "`lab` is not just the sandbox" in ended.stderr
    hosts = json.loads(project.run("hosts", "lab", "--json").stdout)["hosts"]
    assert hosts["mine"]["vars"] == {"ansible_connection": "local", "ansible_become": "true"}
    assert hosts["sandbox1"]["vars"]["ansible_become"] is False


def test_an_inventory_of_the_users_own_is_never_replaced_or_removed(project, own_python):
    project.inventory.parent.mkdir()
    project.inventory.write_text("mine: {}\n")
    refusal = project.run("sandbox", "up", "--python", own_python, expect=1)
    assert "was not written by" in refusal.stderr
    project.run("sandbox", "down")
    assert project.inventory.read_text() == "mine: {}\n"


@pytest.mark.vllm
@pytest.mark.timeout(900)
def test_real_vllm_serves_smollm2(make_project, vllm_python):
    project = make_project(downloads=True)
    project.run("sandbox", "up", "--python", vllm_python, "--count", 1, "--model", "smollm2")
    request = {"model": "smollm2", "prompt": "The capital of France is", "temperature": 0}
    assert "Paris" in complete(project.targets()[0].launch.url, request)
    project.run("sandbox", "down")
    assert_no_trace(project)


def complete(url, request):
    headers = {"Content-Type": "application/json"}
    asking = urllib.request.Request(f"{url}/v1/completions", json.dumps(request).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(asking) as reply:
        return json.load(reply)["choices"][0]["text"]
