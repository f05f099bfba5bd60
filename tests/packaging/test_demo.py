"""scripts/demo, which checks each of its own claims and fails if one does not hold."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.needs import CHECKOUT
from tests.transport.talk import command_lines_with, eventually

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(1800)]


@pytest.fixture
def scratch():
    # pytest's own folders are too deep for the sockets that vLLM makes under TMPDIR.
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.fixture
def demo(vllm_python, scratch):
    process = subprocess.Popen(
        [CHECKOUT / "scripts/demo", "--python", vllm_python],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={**os.environ, "TMPDIR": str(scratch)},
        start_new_session=True,
    )
    with process:
        yield process
        process.terminate()
        process.wait()
    assert not any(scratch.iterdir())
    assert not command_lines_with(str(scratch))


@pytest.mark.long
def test_it_lands_one_patch_and_rolls_another_back(demo):
    output = demo.communicate()[0]
    print(output)
    assert demo.returncode == 0
    assert "kv-group-size: group size 2 (SPARKCTL_KV_GROUP_SIZE=auto" in output
    assert "+ args.enable-prefix-caching: false" in output
    assert "sandbox2 never restarted" in output


def test_ctrl_c_leaves_nothing(demo, scratch):
    assert eventually(lambda: any(scratch.glob("*/.sparkctl/sandbox/*/state/**/latest")), 900)
    os.killpg(demo.pid, signal.SIGINT)
    output = demo.communicate()[0]
    assert demo.returncode == 130, output
    assert "Traceback" not in output
