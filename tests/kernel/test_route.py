"""Every sampler of every version must get to the kernel: a patch that is never called is no use."""

import ast
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from sparkctl.patching import DirectoryTree, compose, find_patchset
from tests.patching.builders import write_tree
from tests.support.needs import CHECKOUT
from tests.support.wheels import VERSIONS, official_tree, runnable_tree

pytestmark = [pytest.mark.wheels, pytest.mark.timeout(900)]

PROBE = Path(__file__).with_name("route_probe.py")
ROUTED = ("apply_top_k_top_p", "flashinfer_sample")
SUPPORTED = [version for version in VERSIONS if version >= "0.23"]
# Between them these have every call site. SPARKCTL_TEST_ROUTE_VERSIONS names others.
DRIVEN = os.environ.get("SPARKCTL_TEST_ROUTE_VERSIONS", "0.23.0 0.33.0 0.36.0").split()


def sources_that_sample(folder):
    texts = ((path, path.read_text()) for path in folder.rglob("*.py"))
    return {path: ast.parse(text) for path, text in texts if re.search("|".join(ROUTED), text)}


def routed_calls(source):
    calls = (node for node in ast.walk(source) if isinstance(node, ast.Call))
    return [call for call in calls if getattr(call.func, "id", None) in ROUTED]


@pytest.mark.vllm
@pytest.mark.parametrize("version", DRIVEN)
def test_the_largest_k_arrives_at_every_call_site(version, vllm_python, tmp_path):
    tree = shutil.copytree(runnable_tree(version), tmp_path / "tree")
    write_tree(tree, compose([find_patchset("topk-topp", CHECKOUT)], DirectoryTree(tree)).files)
    env = {name: value for name, value in os.environ.items() if "TOPK" not in name}
    env.update(PYTHONPATH=str(tree), PYTHONDONTWRITEBYTECODE="1", VLLM_TARGET_DEVICE="cpu")
    done = subprocess.run([vllm_python, PROBE], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    sites = [
        f"{path.relative_to(tree)}:{call.lineno}"
        for path, source in sources_that_sample(tree / "vllm" / "v1").items()
        for call in routed_calls(source)
    ]
    assert len(sites) >= 7
    assert json.loads(done.stdout.splitlines()[-1]) == dict.fromkeys(sites, 40)


@pytest.mark.parametrize("version", SUPPORTED)
def test_models_that_sample_for_themselves_pass_on_the_runners_k_untouched(version):
    for path, source in sources_that_sample(official_tree(version) / "vllm/model_executor").items():
        assert {ast.unparse(call.args[1]) for call in routed_calls(source)} == {"top_k"}, path
        origins = {
            ast.unparse(node.value).partition("(")[0]
            for node in ast.walk(source)
            if isinstance(node, ast.Assign) and re.match(r"\(?top_k\b", ast.unparse(node))
        }
        assert origins == {"self.sampling_states.get_top_k_top_p"}, path


@pytest.mark.parametrize("version", SUPPORTED)
@pytest.mark.parametrize("worker", ["gpu_worker.py", "cpu_worker.py"])
def test_warm_up_runs_only_under_the_methods_that_the_module_looks_for(version, worker):
    source = ast.parse((official_tree(version) / "vllm/v1/worker" / worker).read_text())
    warm_up = r"\b(warmup_kernels|profile_run|_dummy_sampler_run|warming_up_model)\("
    methods = {
        node.name.lstrip("_")  # From 0.33 on, the public method calls a private one.
        for node in ast.walk(source)
        if isinstance(node, ast.FunctionDef) and re.search(warm_up, ast.unparse(node))
    }
    assert methods
    assert methods <= {"determine_available_memory", "compile_or_warm_up_model"}
