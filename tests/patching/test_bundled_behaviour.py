"""Runs vLLM's own functions from official wheels, before and after each bundled patch set."""

import functools
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from sparkctl.patching import DirectoryTree, compose, find_patchset
from tests.patching.builders import write_tree
from tests.support.needs import CHECKOUT
from tests.support.wheels import runnable_tree

pytestmark = [pytest.mark.vllm, pytest.mark.wheels]

HARNESS = Path(__file__).parent / "probes" / "harness.py"
PROBED = {
    "0.20.2": ["kv-group-size", "prefix-align"],
    "0.23.0": ["kv-group-size", "prefix-align", "turboquant-workspace"],
    "0.27.1": ["kv-group-size", "prefix-align"],
    "0.33.0": ["kv-group-size"],
    "0.35.0": ["kv-group-size", "idle-wait"],
    "0.36.0": ["idle-wait"],
}


@pytest.fixture(scope="module")
def probe(vllm_python, tmp_path_factory):
    @functools.cache
    def run(version):
        tree, folder = runnable_tree(version), tmp_path_factory.mktemp("patched")
        release = compose(
            [find_patchset(n, CHECKOUT) for n in PROBED[version]], DirectoryTree(tree)
        )
        write_tree(folder, release.files)
        env = {name: value for name, value in os.environ.items() if "KV_GROUP" not in name}
        env.update(PYTHONPATH=str(tree), PYTHONDONTWRITEBYTECODE="1", VLLM_TARGET_DEVICE="cpu")
        probes = [name.replace("-", "_") for name in PROBED[version]]
        done = subprocess.run(
            [vllm_python, HARNESS, folder, *probes], env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr[-4000:]
        return json.loads(done.stdout.splitlines()[-1])

    return run


def confirms(name, printed, env):
    patterns = find_patchset(name, CHECKOUT).confirm_patterns(env)
    return bool(patterns) and all(re.search(pattern, printed) for pattern in patterns)


def versions_of(name):
    return [version for version, names in PROBED.items() if name in names]


@pytest.mark.parametrize("version", versions_of("idle-wait"))
def test_idle_wait(probe, version):
    seen = probe(version)["idle_wait"]
    assert len(seen["patched"]) == 9
    for case, patched in seen["patched"].items():
        stock = seen["stock"][case]
        assert stock["pauses"] == ["spin"] * 3
        assert patched["pauses"] == ["spin" if "0.001 s" in case else "sleep 1 ms"] * 3, case
        assert patched["got"] == stock["got"] == ("request" if "request" in case else "output")
        assert confirms("idle-wait", patched["printed"], {})


@pytest.mark.parametrize("version", versions_of("kv-group-size"))
def test_kv_group_size(probe, version):
    seen = probe(version)["kv_group_size"]
    shape = {label: (len(r["groups"]), r["pages"]) for label, r in seen.items() if "groups" in r}
    assert shape["stock"] == shape["unset"] == (15, 1230)
    assert shape["8"] == shape["old name"] == shape["both names"] == (9, 1088)
    assert shape["auto"] == (69, 1064)
    assert min(shape[str(size)][1] for size in range(1, 50)) == 1064
    assert seen["unset"]["groups"] == seen["stock"]["groups"]
    assert "group size 5 (unset; stock 5): 15 groups" in seen["unset"]["printed"]
    assert confirms("kv-group-size", seen["8"]["printed"], {"SPARKCTL_KV_GROUP_SIZE": "8"})
    assert confirms("kv-group-size", seen["old name"]["printed"], {"RADIANCE_KV_GROUP_SIZE": "8"})
    assert not confirms("kv-group-size", seen["unset"]["printed"], {"SPARKCTL_KV_GROUP_SIZE": "8"})
    for bad in ("0", "-1", "8.0", "eight"):
        assert f"must be a positive whole number or 'auto', not '{bad}'" in seen[bad]["error"]


@pytest.mark.parametrize("version", ["0.20.2", "0.23.0", "0.27.1"])
def test_prefix_align(probe, version):
    seen = probe(version)["prefix_align"]
    stock, patched = seen["stock"], seen["patched"]
    assert stock["align"]["hash"] == 4480
    assert "divisible by hash_block_size" in stock["manager"]["error"]
    assert (patched["align"]["scheduler"], patched["align"]["hash"]) == (4480, 2240)
    assert patched["manager"]["coordinator"] == "HybridKVCacheCoordinator"
    assert patched["all"] == stock["all"]
    assert confirms("prefix-align", patched["align"]["printed"], {})


def test_turboquant_workspace(probe):
    seen = probe("0.23.0")["turboquant_workspace"]
    assert "Workspace is locked" in seen["stock first"]["error"]
    assert seen["stock second"]["at end"] > seen["stock second"]["at capture"]
    keys_and_values = 2 * (2 * 32768 * 64 * 2)
    for runner in ("patched first", "patched second"):
        assert seen[runner]["at capture"] == seen[runner]["at end"] == keys_and_values
        assert confirms("turboquant-workspace", seen[runner]["printed"], {})
