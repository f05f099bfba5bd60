"""The checks that a playbook adds: `metrics` and `commands`."""

import pytest
from pydantic import ValidationError

from sparkctl.checks import ChecksConfig, measure_baseline, thresholds
from sparkctl.checks.config import MetricThreshold
from sparkctl.checks.prometheus import Metrics
from sparkctl.errors import Refused
from tests.checks.bench import only, standing, verdict_of

FIRST = Metrics('a_total{engine="0"} 10\na_total{engine="1"} 5\nb_total 20\n')
LAST = Metrics('a_total{engine="0"} 12\na_total{engine="1"} 8\nb_total 20\nc NaN\nd 1e-07\n')


@pytest.mark.parametrize(
    ("written", "expected", "summary"),
    [
        ({"name": "a_total", "max": 20}, "pass", "a_total is 20"),
        ({"name": "a_total", "max": 19}, "fail", "a_total is 20, above 19"),
        ({"name": "a_total", "labels": {"engine": 1}, "min": 9}, "fail", "is 8, below 9"),
        ({"name": "a_total", "increase": True, "max": 5}, "pass", "increase of a_total is 5"),
        ({"name": "a_total", "per": "b_total", "min": 1}, "pass", "a_total / b_total is 1"),
        ({"name": "a_total", "per": "b_total", "increase": True, "min": 1}, "inconclusive", "yet"),
        ({"name": "c", "min": 0}, "inconclusive", "c has no value yet"),
        ({"name": "d", "max": 0}, "fail", "d is 1e-07, above 0"),
        ({"name": "a", "min": 0}, "fail", "/metrics has no a"),
    ],
)
def test_threshold(written, expected, summary):
    verdict = thresholds.judge([MetricThreshold(**written)], FIRST, LAST)
    assert standing(verdict) == expected
    assert verdict.summary.endswith(summary)


def test_an_undecided_threshold_blocks_and_is_refused_before_the_stop(server):
    ratio = {"name": "vllm:prompt_tokens_total", "per": "vllm:num_preemptions_total", "min": 1}
    config = only("metrics", [ratio])
    assert standing(verdict_of(server.serve(), config)) == "inconclusive"
    with pytest.raises(Refused, match=r"(?s)metrics can't be judged.*--accept metrics"):
        measure_baseline(server, config)
    assert measure_baseline(server, config, accept=["metrics"])


def test_commands(server):
    def summary(run, **more):
        return verdict_of(server, only("commands", [{"run": run, **more}])).summary

    server.serve()
    assert summary("true") == "1 command succeeded"
    assert summary("echo a; echo b; exit 3") == "command 1 exited with 3: b"
    assert summary("MY_TOKEN=sesame; echo $MY_TOKEN; exit 3").endswith("3: <redacted>")
    assert summary("sleep 600", timeout=0.05) == "command 1 did not end within 0.05 s"


@pytest.mark.parametrize(
    "written",
    [
        {"prefix_cache": {"min_hit_ratio": 90}},
        {"health": {"timeout": 0}},
        {"health": {"timeout": float("inf")}},
        {"output": {"prompts": [{"prompt": "Hi", "expect": "("}]}},
        {"metrics": [{"name": "a"}]},
        {"metrics": [{"name": "a", "min": 2, "max": 1}]},
        {"metrics": [{"name": "a{b='c'}", "min": 0}]},
        {"prefix-cache": False},
        {"logs": "sometimes"},
        {"output.tool": False},
        {"output": 3, "output.tools": False},
        {"budget": 0},
        {"performance": {"min_speedup": 0.05}},
    ],
    ids=str,
)
def test_bad_settings_are_rejected(written):
    with pytest.raises(ValidationError):
        ChecksConfig.model_validate(written)


@pytest.mark.parametrize(
    "written",
    [{"output.tools": False}, {"output": {"tools": False}}, {"output": True, "output.tools": "no"}],
    ids=str,
)
def test_a_probe_is_turned_off_by_its_name(written):
    config = ChecksConfig.model_validate(written)
    assert [config.runs(name) for name in ("output.tools", "output.stop", "output")] == [
        False,
        True,
        True,
    ]
