"""A server that sparkctl runs from an image. benchmarks/images.py has its slower trials."""

import json

import pytest

from tests.guest.docker_deployments import SITE
from tests.guest.image_deployment import ALPHA, OLD, TOKEN, WHEEL, FromRegistry

pytestmark = [pytest.mark.guest, pytest.mark.timeout(1800)]


@pytest.fixture
def host(deploy):
    host = deploy(FromRegistry)
    host.want(ALPHA, packages=[WHEEL])
    return host


def test_packages_and_patches_are_layers_that_hold_no_secret(host):
    assert host.serves() == (OLD, {"alpha"})
    [container] = json.loads(host.shell(f"docker inspect {host.container()}"))
    assert f"HF_TOKEN={TOKEN}" in container["Config"]["Env"]
    assert not container["HostConfig"]["Privileged"]
    assert "mine.py" in host.shell(f"docker exec {container['Id']} ls {SITE}")
    image = container["Image"]
    assert TOKEN not in host.shell(f"docker inspect {image} && docker history --no-trunc {image}")
