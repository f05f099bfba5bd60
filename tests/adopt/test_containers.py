"""From what Docker says of a container to a play."""

from dataclasses import replace

import pytest

from sparkctl.adopt.server_play import Found, draft_for
from sparkctl.agent import docker
from sparkctl.agent.discovery import container_setup
from sparkctl.agent.discovery.findings import Reading
from sparkctl.inventory.references import Secrets
from tests.adopt.test_doctor import KEPT, SERVER

HOST_CONFIG = {
    "NetworkMode": "chat",
    "PortBindings": {},
    "RestartPolicy": {"Name": "always"},
    "Privileged": False,
    "IpcMode": "host",
    "Runtime": "runc",
    "Memory": 0,
    "CapAdd": ["IPC_LOCK"],
    "Ulimits": [{"Name": "memlock", "Soft": -1, "Hard": -1}],
    "Devices": None,
    "DeviceRequests": [{"Driver": "", "Count": -1, "DeviceIDs": None}],
    "Sysctls": {"net.core.somaxconn": "1024"},
}
OPTIONS = ["--ipc=host", "--cap-add=IPC_LOCK", "--ulimit=memlock=-1:-1", "--gpus=all"]


@pytest.fixture
def play_for(monkeypatch, tmp_path):
    monkeypatch.setattr(docker, "find_image", lambda name: docker.Image("now", "arm64", (), {}))

    def play_for(port=8000, image="now", installs=(), **host):
        ports = {"8000/tcp": [{"HostIp": "127.0.0.1", "HostPort": str(port)}]}
        details = {
            "Id": "0123456789abcdef",
            "Name": "/My_vLLM",
            "Image": image,
            "Config": {"Image": "example/vllm:latest", "User": ""},
            "HostConfig": HOST_CONFIG | {"PortBindings": ports, **host},
            "NetworkSettings": {"Networks": {"chat": {"Aliases": ["0123456789ab"]}}},
            "Mounts": [{"Type": "bind", "Source": "/m", "Destination": "/models", "RW": False}],
        }
        setup = container_setup.describe(details, 0, installs, tmp_path)
        reading = Reading(
            argv=SERVER.argv, env={}, cwd="/", named={}, vllm_version="", edits={}, container=setup
        )
        server = replace(SERVER, url=f"http://127.0.0.1:{port}", address="127.0.0.1")
        return draft_for([Found("box", replace(server, container=KEPT), reading)], Secrets())

    return play_for


def test_a_container_keeps_its_image_mounts_options_and_network(play_for):
    play = play_for()
    assert (play.image, play.mounts) == ("example/vllm:latest", ["/m:/models:ro"])
    network = ["--network=chat", "--network-alias=My_vLLM", "--publish=127.0.0.1:8000:8000/tcp"]
    assert play.docker_options == OPTIONS + network
    assert play.left_out == ["the container's Sysctls"]


def test_one_published_on_another_port_listens_there_and_no_wider(play_for):
    play = play_for(port=9000)
    assert (play.args, play.docker_options) == (["--host", "127.0.0.1", "--port", "9000"], OPTIONS)
    assert "--network=chat" in " ".join(play.left_out)


def test_a_seccomp_profile_is_named_by_a_file_as_docker_wants_it(play_for, tmp_path):
    play = play_for(SecurityOpt=["no-new-privileges", 'seccomp={"syscalls":[]}'])
    [profile] = tmp_path.iterdir()
    assert profile.read_text() == '{"syscalls":[]}'
    options = {"--security-opt=no-new-privileges", f"--security-opt=seccomp={profile}"}
    assert options <= {*play.docker_options}


@pytest.mark.parametrize("cause", [{"image": "older"}, {"installs": ["/usr/local/bin/tool"]}])
def test_a_name_that_would_give_other_software_is_not_used(play_for, cause):
    assert play_for(**cause).image == "adopted-my-vllm:0123456789ab"


def test_packages_and_named_files_count_as_installed_and_caches_do_not():
    installed = ["/usr/lib/python3/dist-packages/a.py", "/var/lib/dpkg/status", "/work/chat.jinja"]
    changed = [*installed, "/root/.cache/vllm/graph", "/tmp/log"]
    assert container_setup.installed(changed, ["/", "/work/chat.jinja"]) == installed
