"""Runs the tests in suite/ on every back end that this machine has."""

import subprocess

import pytest

from tests.kernel.toolchain import NEWEST_TRITON, OLDEST_TRITON, run_suite

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(1800)]

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def test_the_torch_path(vllm_python):
    assert "skipped" not in run_suite(vllm_python, NEWEST_TRITON, "test_mask.py", **NO_GPU)


@pytest.mark.parametrize("tests", ["test_mask.py", "test_draw.py", "test_switches.py"])
def test_the_kernels_in_the_interpreter(vllm_python, tests):
    assert "skipped" not in run_suite(vllm_python, NEWEST_TRITON, tests, TRITON_INTERPRET="1")


@pytest.mark.parametrize("tests", ["test_head.py", "test_head_route.py"])
def test_the_head_in_the_interpreter(vllm_python, tests):
    arguments = tests, "-k", "not a_graph"
    assert "skipped" not in run_suite(vllm_python, NEWEST_TRITON, *arguments, TRITON_INTERPRET="1")


@pytest.mark.parametrize("triton", [OLDEST_TRITON, NEWEST_TRITON])
def test_compiling_and_launching(vllm_python, triton):
    assert "skipped" not in run_suite(vllm_python, triton, "test_compile.py", **NO_GPU)


@pytest.mark.gpu
def test_on_a_gpu(vllm_python):
    if subprocess.run([vllm_python, "-c", "import torch; torch.cuda.init()"]).returncode:
        pytest.skip("needs a GPU, and a torch built for it")
    unpatched = "--ignore=test_in_vllm.py"  # This interpreter's vLLM is stock.
    assert "skipped" not in run_suite(vllm_python, OLDEST_TRITON, unpatched)
