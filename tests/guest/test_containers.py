"""What only a container that lives on must cope with. test_every_kind.py has the rest."""

import json

import pytest

from tests.guest.docker_deployments import SITE, FirstProcess
from tests.services.waiting import eventually
from tests.support import standin

pytestmark = [pytest.mark.guest, pytest.mark.timeout(1800)]

ALPHA = standin.marking("alpha")
SAMPLER = f"{SITE}/vllm/v1/sample/sampler.py"


@pytest.fixture
def host(deploy):
    return deploy(FirstProcess)


def test_a_stopped_container_is_patched_and_started_and_keeps_its_rights(host):
    """With a package of its own in it, so that its image can't answer for it."""
    changes = f"chown 7:8 {SAMPLER} && chmod 640 {SAMPLER} && mkdir {SITE}/own-1.dist-info"
    host.shell(f"docker exec {host.name} sh -c '{changes}' && docker kill {host.name}")
    host.want(ALPHA)
    host.sparkctl("rollout")
    assert host.marks() == {"alpha"}
    assert host.shell(f"docker exec {host.name} stat -c '%u:%g %a' {SAMPLER}") == "7:8 640\n"
    snapshots = f"docker images --quiet --filter dangling=true --filter since={host.image}"
    eventually(lambda: not host.shell(snapshots), 300)
    assert host.inspect()["HostConfig"]["RestartPolicy"]["Name"] == "always"


def test_a_container_that_dies_at_once_is_not_looped_and_loses_the_added_files(host):
    before, since = host.served()["files"], host.clock()
    fatal = standin.edit("fatal", "vllm/envs.py", "import os\n", "import fatal_kit\n")
    fatal["edits"][0]["replace"] += "import os\n"
    host.want(ALPHA, fatal | {"files": {"fatal_kit/__init__.py": "kit.py"}})
    (host.project / "patchsets/fatal/kit.py").write_text("raise OSError('no such GPU')\n")
    assert "OSError: no such GPU" in host.sparkctl("rollout", expect=1)
    assert host.loaded()["files"] == before
    assert len(host.events(since, "start")) == 2
    assert "fatal_kit" not in host.shell(f"docker exec {host.name} ls {SITE}")
    assert host.inspect()["HostConfig"]["RestartPolicy"]["Name"] == "always"


def test_patches_are_noticed_without_their_state_and_edits_under_the_server_too(host):
    host.want(ALPHA)
    if host.marks() != {"alpha"}:
        host.sparkctl("rollout")
    shown = host.sparkctl("plan", "-e", f"sparkctl_state_dir={host.folder}/other", expect=1)
    assert f"with its state in {host.folder}/state" in shown
    host.shell(f"docker exec {host.name} sh -c 'echo >>{SITE}/vllm/envs.py'")
    assert "since the server started: vllm/envs.py" in host.sparkctl("plan", "--restart", expect=1)


def test_verify_says_that_the_patches_went_with_the_old_container(host):
    """And not that vLLM is another, although its image has a new id."""
    host.want(ALPHA)
    if host.marks() != {"alpha"}:
        host.sparkctl("rollout")
    host.shell(f"docker rm -f {host.name}")
    host.rebuild_from_cache()
    host.launch()
    assert host.marks() == {"stock"}
    assert "patches are gone" in host.sparkctl("verify", expect=1)


def test_looking_with_the_wrong_interpreter_never_freezes_the_server(host):
    """A package of its own makes sparkctl turn to a snapshot of the container."""
    own, since = f"{SITE}/other-1.dist-info", host.clock()
    host.want(ALPHA)
    host.shell(f"docker exec {host.name} mkdir {own}")
    assert "/no/python" in host.sparkctl("plan", "-e", "vllm_python=/no/python", expect=1)
    assert host.events(since, "commit", "pause") == [f"{host.name} commit"]


def test_a_user_who_may_not_use_docker_is_told_what_to_do(host):
    shown = host.sparkctl("plan", "-e", "ansible_user=plain sparkctl_state_dir=~/state", expect=1)
    assert "permission denied" in shown
    assert "Join the docker group" in shown


@pytest.mark.parametrize(
    ("making", "advice"),
    [
        ("create --rm", "does not outlast a stop"),
        ("run -d", "Set `command`"),
        ("create", "no server runs in it. If you start it by exec, set `command`"),
    ],
    ids=["throwaway", "idle", "idle once started"],
)
def test_a_container_that_a_restart_would_not_bring_back_is_refused(host, making, advice):
    name = f"{host.name}-worker"
    host.want(ALPHA)
    host.shell(f"docker {making} --network none --name {name} {host.image} sleep infinity")
    try:
        service = {"kind": "container", "name": name, "stop_timeout": 0}
        apart = {"vllm_url": "http://127.0.0.1:8099", "sparkctl_state_dir": f"{host.folder}/other"}
        variables = json.dumps({"vllm_service": service, **apart})
        assert advice in host.sparkctl("rollout", "-e", variables, "--json", expect=1)
    finally:
        host.shell(f"docker rm -f {name}")
