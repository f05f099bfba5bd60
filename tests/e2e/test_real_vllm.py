"""Real vLLM behind a real OpenSSH server, under the default checks."""

import json
import urllib.request

import pytest

from tests.support.lab import Lab, snapshot
from tests.support.standin import CACHE, CRASH

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(1800)]

ENV = {"SPARKCTL_KV_GROUP_SIZE": "4"}


@pytest.fixture(scope="module")
def host(make_vllm_host):
    return make_vllm_host("hybrid")


@pytest.fixture(scope="module")
def lab(tmp_path_factory, host, sshd):
    lab = Lab(tmp_path_factory.mktemp("e2e"))
    variables = host.variables() | sshd.variables()
    lab.write("inventory/hosts.yml", {"lab": {"hosts": {"spark": variables}}})
    yield lab
    lab.close()


@pytest.fixture(scope="module")
def stock(host):
    return snapshot(host.site_packages)


@pytest.fixture(scope="module")
def landed(lab, stock):
    want(lab)
    return lab.run("rollout", "--hosts", "lab", "--json").hosts["spark"]


def want(lab, *more):
    names = ["kv-group-size", *(each["name"] for each in more)]
    # What the bad releases break shows long before the other probes would end.
    checks = {"output": False, "performance": False} if more else {}
    lab.want(*more, patchsets=names, env=ENV, checks=checks)


def completes(host):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    body = json.dumps({"prompt": "Hello", "max_tokens": 2, "ignore_eos": True}).encode()
    headers = {"Content-Type": "application/json"}
    with direct.open(urllib.request.Request(f"{host.url}/v1/completions", body, headers)) as reply:
        return json.load(reply)["usage"]["completion_tokens"] == 2


def test_a_good_release_lands_with_its_confirmation_and_cache_hits(lab, landed):
    checks = {each["check"]: each for each in landed["checks"]}
    assert landed["outcome"] == "committed"
    assert {checks[name]["outcome"] for name in ("health", "logs", "prefix_cache")} == {"pass"}
    assert "kv-group-size" in checks["logs"]["summary"]
    lab.want(patchsets=["kv-group-size"], env=ENV, checks={"performance": False})  # no timed test
    assert lab.run("verify", "--json").outcomes == ["verified"]
    assert lab.run("rollout", "--json").outcomes == ["unchanged"]


@pytest.mark.parametrize(
    ("patch", "told"),
    [(CACHE, "prefix_cache: the cache lost hits"), (CRASH, "AttributeError")],
    ids=["cache", "crash"],
)
def test_a_bad_release_is_rolled_back(lab, host, landed, patch, told):
    before = snapshot(host.site_packages)
    want(lab, patch)
    report = lab.run("rollout", "--json", expect=1).hosts["spark"]
    assert (report["outcome"], report["release"]) == ("rolled-back", landed["release"])
    assert told in report["problems"][0]["message"]
    assert snapshot(host.site_packages) == before
    assert completes(host)


def test_rollback_gives_the_stock_install_back(lab, host, landed, stock):
    lab.run("rollback")
    assert snapshot(host.site_packages) == stock
    assert completes(host)
