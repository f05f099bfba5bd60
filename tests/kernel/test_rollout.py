"""The patch set goes out to real vLLM on the CPU, and confirms."""

import re

import pytest

from sparkctl.patching import find_patchset
from tests.support.lab import HEALTH_AND_LOGS, Lab
from tests.support.needs import CHECKOUT


@pytest.mark.vllm
@pytest.mark.timeout(1800)
def test_it_confirms_after_start_up_and_not_before(make_vllm_host, tmp_path):
    lab, host = Lab(tmp_path), make_vllm_host("hybrid")
    try:
        variables = host.variables() | {"ansible_connection": "local"}
        lab.write("inventory/hosts.yml", {"lab": {"hosts": {"spark": variables}}})
        lab.want(patchsets=["topk-topp"], checks=HEALTH_AND_LOGS)
        landed = lab.run("rollout", "--json").hosts["spark"]
        log = lab.run("logs", "--lines", "10000").stdout
    finally:
        lab.close()
    logs_check = next(each for each in landed["checks"] if each["check"] == "logs")
    assert (landed["outcome"], logs_check["outcome"]) == ("committed", "pass")
    assert "topk-topp" in logs_check["summary"]
    assert log.index("Application startup complete") < log.index("topk-topp: engaged")


def test_a_launcher_that_switches_it_off_is_confirmation_enough():
    [pattern] = find_patchset("topk-topp", CHECKOUT).confirm_patterns({})
    assert re.search(pattern, "topk-topp: switched off, since SPARKCTL_TOPK is 0")
    assert not re.search(pattern, "topk-topp: falling back to vLLM's own path")


@pytest.mark.parametrize(
    ("env", "due"),
    [
        ({}, True),
        ({"SPARKCTL_TOPK": "1"}, True),
        ({"SPARKCTL_TOPK": "0"}, False),
        ({"RADIANCE_TOPK_COMPOSITE": "0"}, False),
    ],
)
def test_no_confirmation_is_expected_when_it_is_switched_off(env, due):
    assert bool(find_patchset("topk-topp", CHECKOUT).confirm_patterns(env)) == due
