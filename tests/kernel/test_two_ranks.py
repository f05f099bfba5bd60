"""fast-lm-head and idle-wait in a real vLLM engine of two ranks, on the CPU."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from sparkctl.patching import DirectoryTree, compose, find_patchset
from tests.kernel.toolchain import NEWEST_TRITON, with_triton
from tests.patching.builders import write_tree
from tests.support.needs import CHECKOUT

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(1800)]

PROBE = Path(__file__).with_name("engine_probe.py")
PATCHSETS = [find_patchset(name, CHECKOUT) for name in ("fast-lm-head", "idle-wait")]


def test_both_ranks_give_stocks_tokens_and_take_the_full_product_where_needed(
    make_vllm_host, vllm_python, tmp_path
):
    host = make_vllm_host()
    write_tree(host.site_packages, compose(PATCHSETS, DirectoryTree(host.site_packages)).files)
    env = {
        "PYTHONPATH": str(with_triton(vllm_python, NEWEST_TRITON)),
        "TRITON_INTERPRET": "1",
        "CUDA_VISIBLE_DEVICES": "-1",  # If empty, vLLM would interpret its own kernels too.
        "VLLM_ALLOW_INSECURE_SERIALIZATION": "1",  # The probe sends functions to the workers.
    }
    done = subprocess.run(
        [host.python, PROBE, tmp_path],
        env={**os.environ, **host.env, **env},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert re.findall("fast-lm-head: (?:left|falling).*", done.stdout) == []
    assert done.returncode == 0, done.stdout[-8000:]
    seen = json.loads(re.search("^seen: (.*)", done.stdout, re.MULTILINE)[1])
    assert all(each["tokens"] == each["stock"] for each in seen.values()), seen
    assert {name: each["calls"] for name, each in seen.items()} == {
        **{name: [3, 3] for name in ("greedy", "top_k beside greedy", "min_tokens")},
        **{name: [0, 0] for name in ("top_p alone", "logprobs beside greedy", "penalty", "bias")},
    }
    assert done.stdout.count("made an int8 copy of the model's head, 320 x 64") == 2
    assert done.stdout.count("fast-lm-head: engaged") == 2
    assert "idle-wait: this reader sleeps" in done.stdout
