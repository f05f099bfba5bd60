import itertools

import pytest

_ports = itertools.count(8100)


@pytest.fixture(scope="module")
def deploy(guest, tmp_path_factory):
    """Sets up a kind of `Deployment`, once for a module's tests, and gives it when it serves."""
    made = {}

    def deploy(kind):
        if kind not in made:
            made[kind] = kind(guest, tmp_path_factory.mktemp(kind.__name__), free_port(guest))
            made[kind].set_up()
            made[kind].served()
        return made[kind]

    yield deploy
    for deployment in made.values():
        deployment.tear_down()


def free_port(guest):
    """Claimed by making its folder, as several test runs may share a guest."""
    claims = (
        port for port in _ports if not guest.run(f"mkdir /srv/vllm-{port}", check=False).returncode
    )
    return next(claims)
