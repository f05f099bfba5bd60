"""A server that sparkctl runs from an image, through upgrades, a power cut and a reboot.

    ./scripts/test benchmarks/images.py

The tests tell one story, in order.
"""

import json

import pytest

from tests.guest.deployment import Deployment
from tests.guest.docker_deployments import SITE
from tests.guest.image_deployment import ALPHA, BROKEN, NEW, OLD, WHEEL, FromRegistry
from tests.support.guest import BASE_IMAGE

pytestmark = [pytest.mark.guest, pytest.mark.timeout(5400)]


@pytest.fixture
def host(deploy):
    host = deploy(FromRegistry)
    host.want(ALPHA, packages=[WHEEL])
    return host


@pytest.fixture
def upgraded(host):
    """The tag moves once more as the old server stops: in the registry, and on the host."""
    if host.serves()[0] != NEW:
        host.guest.run(f"systemctl start docker-registry && {host.publishing(NEW)}")
        move = f"{host.publishing(BROKEN)} && docker tag {BASE_IMAGE} {host.image}"
        host.want(ALPHA, before_stop=move)
        host.sparkctl("rollout", "--upgrade")
    host.want(ALPHA)
    return host


def test_a_tag_that_moves_in_mid_rollout_does_not_reach_the_server(upgraded):
    assert upgraded.serves() == (NEW, {"alpha"})
    assert json.loads(upgraded.sparkctl("plan", "--json"))["hosts"]["box"]["outcome"] == "unchanged"


def test_a_broken_upgrade_is_rolled_back(upgraded):
    assert "no kernel image" in upgraded.sparkctl("rollout", "--upgrade", expect=1)
    assert upgraded.serves() == (NEW, {"alpha"})


def test_what_docker_would_refuse_is_refused_before_the_stop(host):
    container = host.container()
    started = f"docker inspect --format '{{{{.State.StartedAt}}}}' {container}"
    before = host.shell(started)
    host.want(ALPHA, docker_options=["--device=/dev/no-such-gpu"])
    assert 'custom device "/dev/no-such-gpu"' in host.sparkctl("rollout", expect=1)
    assert host.shell(started) == before


def test_the_committed_release_comes_back_after_a_power_cut_in_mid_rollout(upgraded):
    upgraded.guest.run("sync")
    upgraded.abandon_rollout("omega")
    upgraded.guest.power_cut()
    upgraded.guest.power_on()
    assert upgraded.serves() == (NEW, {"alpha"})
    # This one is for the rollout that was cut short, which the host has undone by itself.
    assert "so it stays" in upgraded.sparkctl("rollback")


def test_a_rollback_needs_no_registry_and_outlasts_a_reboot(upgraded):
    upgraded.guest.run("systemctl stop docker-registry")
    upgraded.shell("docker image prune --force")
    upgraded.sparkctl("rollback")
    upgraded.guest.reboot()
    assert upgraded.serves() == (OLD, {"alpha"})
    assert "mine.py" in upgraded.shell(f"docker exec {upgraded.container()} ls {SITE}")


def test_only_what_sparkctl_fetched_or_built_is_removed(host):
    repository = host.container()
    made = {*host.shell(f"docker images --no-trunc --quiet {repository}").split()}
    host.sparkctl("stop", "--remove")
    left = {*host.shell("docker images --all --no-trunc --quiet").split()}
    assert made & left == {host.pulled_by_hand.strip()}
    assert repository not in host.shell("docker images && docker ps --all")


class TwoEngines(Deployment):
    def hosts(self):
        return {
            user: self.guest.variables(user) | {"vllm_url": f"http://127.0.0.1:{port}"}
            for user, port in (("recent", 8097), ("spark", 8098))
        }


def test_an_image_that_only_one_host_has_is_copied_unless_it_cannot_run(guest, tmp_path):
    """Neither has a Python, which keeps them small. One is larger than a piece of a copy."""
    pair = TwoEngines(guest, tmp_path, port=None)
    pair.configure()
    guest.run(
        "cd /tmp && head -c 9M /dev/urandom >noise && tar -c noise | docker import - only-here"
    )
    arm = "tar -c -T /dev/null | docker import --platform linux/arm64 - for-arm"
    guest.run(arm, user="recent")
    held = "$(docker images --quiet sparkctl-$USER-*)"
    try:
        pair.want(image="only-here", model="standin")
        assert "copying only-here from spark" in pair.sparkctl("rollout", expect=1)
        layers = f"docker inspect --format '{{{{.RootFS.Layers}}}}' {held}"
        assert guest.run(layers, user="recent").stdout == guest.run(layers, user="spark").stdout
        pair.want(image="for-arm", model="standin")
        shown = pair.sparkctl("rollout", "--limit", "recent", expect=1)
        assert "built for arm64, and this host is amd64" in shown
    finally:
        for user in pair.hosts():
            guest.run(
                f"docker rmi --force {held} for-arm; rm -r .local/state/sparkctl",
                user=user,
                check=False,
            )
