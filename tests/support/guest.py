"""Real systemd and a real Docker engine, in a QEMU guest.

To keep one up between test runs:

    python -m tests.support.guest up FOLDER
    SPARKCTL_TEST_GUEST=FOLDER pytest -m guest
    python -m tests.support.guest run FOLDER 'docker ps'
    python -m tests.support.guest down FOLDER
"""

import contextlib
import fcntl
import os
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.guest_image import Image
from tests.support.guest_machine import Guest
from tests.support.needs import need

BASE_IMAGE = "base:latest"
"""An image in the guest, with python3, pip, bash and coreutils. Only host networking works."""
REGISTRY = "127.0.0.1:5000"
"""In the guest, after `systemctl start docker-registry`."""
# Both engines and the registry get the base's layer, so that no test has to move it.
_SEED_REGISTRY = f"""\
set -e
systemctl start docker-registry
docker tag {BASE_IMAGE} {REGISTRY}/standin:base
until docker push {REGISTRY}/standin:base; do sleep 1; done
docker rmi {REGISTRY}/standin:base
docker="docker --host unix:///run/recent-docker.sock"
$docker pull {REGISTRY}/standin:base
$docker tag {REGISTRY}/standin:base {BASE_IMAGE}
$docker rmi {REGISTRY}/standin:base
"""


def built_image():
    image = Image.cached()
    image.folder.parent.mkdir(parents=True, exist_ok=True)
    with (image.folder.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not image.ready.exists():
            image.install()
            with booted(image) as first:
                first.run(f"docker import /root/image.tar {BASE_IMAGE}", timeout=900)
                first.run(_SEED_REGISTRY, timeout=900)
                first.keep_changes()
            image.ready.touch()
    return image


@contextlib.contextmanager
def booted(image):
    # Not in pytest's folders, whose paths can be too long for SSH's control sockets.
    with tempfile.TemporaryDirectory(prefix="guest-") as folder:
        machine = Guest(image, folder)
        try:
            machine.create()
            yield machine
        finally:
            machine.power_cut()


@pytest.fixture(scope="session")
def guest():
    """One guest for all tests: each removes what it adds, and leaves it powered on."""
    obstacle = Image.cached().obstacle()
    need(not obstacle, obstacle)
    if kept := os.environ.get("SPARKCTL_TEST_GUEST"):
        yield Guest(built_image(), kept, outlive_us=True)
    else:
        with booted(built_image()) as machine:
            yield machine


def main(verb, folder, *script):
    machine = Guest(built_image(), Path(folder).absolute(), outlive_us=True)
    if verb == "run":
        os.execvp("ssh", [*machine.ssh_command(), *script])
    machine.power_cut()
    if verb == "up":
        machine.create()


if __name__ == "__main__":
    main(*sys.argv[1:])
