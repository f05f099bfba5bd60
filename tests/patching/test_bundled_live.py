"""kv-group-size in a real server."""

import json
import re
import urllib.request

import pytest

from sparkctl.patching import DirectoryTree, compose, find_patchset
from tests.patching.builders import write_tree
from tests.support.needs import CHECKOUT
from tests.support.vllm import serving

pytestmark = pytest.mark.vllm


@pytest.mark.timeout(1200)
def test_the_tiny_hybrid_model_serves_with_the_chosen_size(make_vllm_host):
    host = make_vllm_host("hybrid")
    patchset, env = find_patchset("kv-group-size", CHECKOUT), {"SPARKCTL_KV_GROUP_SIZE": "3"}
    release = compose([patchset], DirectoryTree(host.site_packages), env=env)
    write_tree(host.site_packages, release.files)
    request = urllib.request.Request(
        f"{host.url}/v1/completions",
        json.dumps({"prompt": "Hi", "max_tokens": 4, "ignore_eos": True}).encode(),
        {"Content-Type": "application/json"},
    )
    launcher = {"SPARKCTL_KV_GROUP_SIZE": "1", "VLLM_CACHE_ROOT": str(host.folder / "cache")}
    with (
        serving(host, launcher) as log,
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply,
    ):
        assert json.load(reply)["usage"]["completion_tokens"] == 4
    printed = log.read_text()
    assert "group size 3 (SPARKCTL_KV_GROUP_SIZE=3; stock 2): 3 groups" in printed
    assert "Add 2 padding layers" in printed  # vLLM's own line, for its four sliding layers
    assert [bool(re.search(each, printed)) for each in patchset.confirm_patterns(env)] == [True]
