"""`trace` on the tiny hybrid model, behind a real OpenSSH server and beside another client."""

import json
import threading
import urllib.request
from contextlib import contextmanager, suppress

import pytest

from tests.support.lab import HEALTH_AND_LOGS, Lab, snapshot

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(1800)]


def completes(host):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    body = {"prompt": "Someone else's words. " * 20, "max_tokens": 2, "ignore_eos": True}
    request = urllib.request.Request(
        f"{host.url}/v1/completions",
        json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    with suppress(OSError), direct.open(request, timeout=300):
        return True
    return False


@contextmanager
def another_client(host):
    done = threading.Event()

    def ask():
        while not done.wait(0.5):
            completes(host)

    thread = threading.Thread(target=ask)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@pytest.fixture
def host(make_vllm_host):
    return make_vllm_host("hybrid")


@pytest.fixture
def lab(tmp_path, host, sshd):
    lab = Lab(tmp_path)
    variables = host.variables() | sshd.variables()
    lab.write("inventory/hosts.yml", {"lab": {"hosts": {"spark": variables}}})
    yield lab
    lab.close()


def test_the_hybrid_model_is_traced_on_its_release_and_left_as_it_was(lab, host):
    env = {"SPARKCTL_KV_GROUP_SIZE": "4"}
    lab.want(patchsets=["kv-group-size"], env=env, checks=HEALTH_AND_LOGS)
    release = lab.run("rollout", "--json").hosts["spark"]["release"]
    before = snapshot(host.site_packages)

    with another_client(host):
        ended = lab.run("trace", "--hosts", "spark", "--save", "trace.json")

    assert ended.stderr.startswith("trace restarts the server")
    assert "The prefix cache hits, in steps of 32 tokens" in ended.stdout
    saved = json.loads((lab.project / "trace.json").read_text())
    trace = saved["traces"]["spark"]
    groups = {(g["kind"], g["window"], len(g["layers"])) for g in trace["layout"]["groups"]}
    assert groups == {("sliding_window", 128, 4), ("full_attention", None, 2)}
    assert [probe["hit"] for probe in trace["probes"]] == [0, 480, 480, 480, 0, 352]
    assert all(probe["cache_blocks"] for probe in trace["probes"])
    findings = [(each["cause"], each["probes"]) for each in trace["diagnosis"]["findings"]]
    assert findings == [("retention", ["fork"])]

    assert (saved["hosts"]["spark"]["outcome"], saved["hosts"]["spark"]["release"]) == (
        "unchanged",
        release,
    )
    assert (
        "Both hit" in lab.run("trace", "--load", saved["record"], "--compare", "trace.json").stdout
    )
    assert snapshot(host.site_packages) == before
    assert completes(host)
    assert lab.run("verify", "--json").outcomes == ["verified"]
