"""Real vLLM on the CPU, built as the sandbox builds its hosts."""

import os
import shutil
import signal
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from sparkctl.errors import Refused
from sparkctl.sandbox import processes
from sparkctl.sandbox.host import build_host
from sparkctl.sandbox.install import install_runtime, library_env
from sparkctl.sandbox.models import fetch_model
from sparkctl.sandbox.runtime import inspect_runtime
from sparkctl.sandbox.steps import Silent, without_python_settings
from tests.support.needs import need


def find_runtime():
    chosen = os.environ.get("SPARKCTL_TEST_VLLM_PYTHON")
    return inspect_runtime(Path(chosen)) if chosen else install_runtime(Silent())


@pytest.fixture(scope="session")
def vllm_runtime():
    try:
        return find_runtime()
    except Refused as error:
        need(False, f"vLLM can't be installed here: {error}")


@pytest.fixture(scope="session")
def vllm_python(vllm_runtime):
    """The shared install's interpreter. Change nothing in it: `make_vllm_host` gives a copy."""
    return vllm_runtime.python


@pytest.fixture(scope="module")
def make_vllm_host(vllm_runtime, tmp_path_factory):
    """Builds hosts that are not yet serving. Their servers end with the test module."""
    hosts = []

    def make(model="hybrid", serve_args=()):
        folder = tmp_path_factory.mktemp("vllm-host")
        fetched = fetch_model(model, vllm_runtime, Silent())
        env = {**library_env(Silent()), **processes.mark(folder)}
        hosts.append(build_host(folder, vllm_runtime, fetched, env=env, serve_args=serve_args))
        return hosts[-1]

    yield make
    for host in hosts:
        processes.stop_marked(host.folder)
        shutil.rmtree(host.folder / "venv")


def answers(host):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError), direct.open(f"{host.url}/health", timeout=10):
        return True
    return False


@contextmanager
def serving(host, env=None, timeout=600):
    """A plain server that sparkctl knows nothing of. Yields the path of its log."""
    log = host.folder / "serve.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            host.argv,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=host.folder,
            env={**without_python_settings(os.environ), **host.env, **(env or {})},
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + timeout
        while not answers(host):
            assert server.poll() is None, log.read_text()[-5000:]
            assert time.monotonic() < deadline, log.read_text()[-5000:]
            time.sleep(0.25)
        yield log
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
