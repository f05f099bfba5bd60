"""Telling a container that serves from one that only idles, by its processes' command lines."""

from types import SimpleNamespace

import pytest

from sparkctl.agent.services.inside_container import ContainerProcesses

SPARKRUN = (
    "bash -c printf %s c2xlZXAgaW5maW5pdHk= | base64 -d -- | bash --noprofile --norc",
    "bash --noprofile --norc",
    "sleep infinity",
)
RAY = ("/usr/bin/python3 /usr/local/bin/ray start --block", "/x/dist-packages/ray/core/raylet")


class Titled(SimpleNamespace):
    __hash__ = object.__hash__

    def argv(self):
        return self.title.split()


def serves(titles, headless=False):
    processes = [Titled(title=title) for title in titles]
    return ContainerProcesses(None, processes[0], frozenset(processes)).serve(headless)


@pytest.mark.parametrize(
    "titles",
    [
        ("sleep infinity",),
        ("/sbin/docker-init -- sleep infinity", "sleep infinity"),
        ("tail -f /dev/null", "/bin/bash"),
        ("earlyoom -M 524288,102400 -s 100 -r 60",),
        (*SPARKRUN, "tail -n +1 -F -- /tmp/sparkrun_serve.log"),
        ("sleep infinity", "VLLM::EngineCore"),
        ("sleep infinity", *RAY),
    ],
)
def test_these_serve_nothing(titles):
    assert not serves(titles)


@pytest.mark.parametrize(
    "titles",
    [
        ("/usr/bin/python3 /usr/local/bin/vllm serve model",),
        ("python3 -m vllm.entrypoints.openai.api_server",),
        (*SPARKRUN, "bash --noprofile --norc /tmp/sparkrun_serve.sh"),
        ("sleep infinity", "python3 my_server.py"),
        ("bash entrypoint.sh", "sleep 5"),
    ],
)
def test_these_serve_or_soon_may(titles):
    assert serves(titles)


@pytest.mark.parametrize("helpers", [RAY, ("VLLM::Worker_TP1",)])
def test_on_a_headless_rank_the_workers_are_the_server(helpers):
    assert serves(("sleep infinity", *helpers), headless=True)
