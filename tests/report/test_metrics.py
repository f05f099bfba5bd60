import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from sparkctl import api
from sparkctl.checks.verdict import failed, passed
from tests.report.samples import rolled_back, unreachable
from tests.support.lab import CHECKS
from tests.support.standin import marking


def values(text, metric, **labels):
    return [
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == f"sparkctl_{metric}" and labels.items() <= sample.labels.items()
    ]


def test_verdicts_and_their_figures_become_samples():
    text = api.to_metrics(rolled_back())
    assert values(text, "verify_success") == [0]
    assert values(text, "check_outcome", check="prefix_cache") == [0, 1, 0, 0]
    assert values(text, "check_outcome", check="prefix_cache", outcome="fail") == [1]
    assert values(text, "check_blocking") == [0, 1, 0, 0, 0]
    assert values(text, "check_value", name="baseline_repeat") == [512]


def test_a_check_with_two_verdicts_gives_one_series_and_any_name_is_a_label():
    name = 'a"b\\c\nd é'
    report = rolled_back()
    report.hosts = {name: api.HostReport(checks=[passed("health", ""), failed("health", "")])}
    assert values(api.to_metrics(report), "check_blocking", host=name) == [1]


def test_an_unreachable_host_and_then_a_broken_playbook_both_show(lab):
    lab.add()
    unreachable(lab)
    lab.want()
    lab.run("verify", "--textfile", "vllm.prom", expect=1)
    text = (lab.project / "vllm.prom").read_text()
    assert values(text, "host_reachable", project="project", playbook="site") == [1, 0]
    assert (values(text, "host_verified"), values(text, "host_running")) == ([0, 0], [0])

    lab.want(seriall=1)
    lab.run("verify", "--textfile", "vllm.prom", expect=2)
    text = (lab.project / "vllm.prom").read_text()
    assert (values(text, "verify_exit_code"), values(text, "host_verified")) == ([2], [])


@pytest.mark.slow
def test_a_sound_host(lab):
    lab.add()
    lab.serve(marking("alpha"), checks=CHECKS)
    began = time.time()
    host = lab.run("verify", "--textfile", "vllm.prom", "--json").hosts["box1"]
    text = (lab.project / "vllm.prom").read_text()
    assert values(text, "verify_success") == values(text, "host_verified") == [1]
    assert values(text, "host_info", release=host["release"], vllm_version="0.29.0") == [1]
    assert values(text, "verify_timestamp_seconds")[0] >= began - 1
    assert [each["check"] for each in host["baseline"]] == [
        "health",
        "prefix_cache",
        "output",
        "logs",
    ]
