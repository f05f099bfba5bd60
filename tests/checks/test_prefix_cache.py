import math

import pytest

from sparkctl.checks import measure_baseline
from tests.checks import traffic
from tests.checks.bench import only, standing, verdict_of
from tests.checks.traffic import WithTraffic
from tests.support import standin
from tests.support.standin.patchsets import ENGINE, MANAGER

CACHE = only("prefix_cache")
DRAFTER = "--speculative-config=mtp"
DETAILS = "--enable-prompt-tokens-details"
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    """On a busy machine, the time limit would leave a count blurred."""
    monkeypatch.setattr("sparkctl.checks.probes.hit_counter._NARROWING_SECONDS", math.inf)


def test_zero_hits_with_health_at_200_fail(server, stock_baseline):
    verdict = verdict_of(server.patch(standin.CACHE).serve(), CACHE, stock_baseline)
    assert standing(verdict) == "fail"
    assert verdict.numbers.items() >= {"repeat": 0, "baseline_repeat": 512}.items()


def test_the_probe_is_sized_from_a_block_of_3584_tokens(server):
    verdict = verdict_of(server.serve("--block-size=3584"), CACHE)
    assert standing(verdict) == "pass"
    assert verdict.numbers["repeat"] == 4 * 3584


def test_hits_that_begin_with_the_third_request_pass(server):
    verdict = verdict_of(server.serve(DRAFTER, CACHE="late"), CACHE)
    assert standing(verdict) == "pass"
    assert "from the third request on" in verdict.summary


@pytest.mark.parametrize(
    ("block", "blocks_per_step", "flags"),
    [
        (2240, 2, [DRAFTER]),
        (16, 140, []),
        pytest.param(16, 280, [DRAFTER], marks=slow),
        pytest.param(2240, 2, ["--max-model-len=8192"], marks=slow),
        pytest.param(128, 3, [], marks=slow),
    ],
)
def test_a_step_above_the_block_label_is_measured(server, block, blocks_per_step, flags):
    server.serve(f"--block-size={block}", *flags, BLOCKS_PER_STEP=blocks_per_step)
    verdict = verdict_of(server, CACHE)
    assert standing(verdict) == "pass"
    assert verdict.numbers["step"] == block * blocks_per_step


@slow
@pytest.mark.parametrize("fault", ["", "half", "none"])
@pytest.mark.parametrize(
    ("flags", "blocks_per_step"),
    [
        (["--block-size=128", "--max-model-len=2048"], 1),
        (["--block-size=3584", "--max-model-len=8192"], 1),
        (["--block-size=2240", DRAFTER], 2),
        (["--block-size=16"], 140),
        (["--max-model-len=256"], 1),
        (["--disable-log-stats", DETAILS], 1),
        (["--runner=pooling"], 1),
    ],
    ids=str,
)
def test_in_every_layout_only_a_loss_fails(server, flags, blocks_per_step, fault):
    baseline = measure_baseline(server.serve(*flags, BLOCKS_PER_STEP=blocks_per_step), CACHE)
    server.serve(*flags, BLOCKS_PER_STEP=blocks_per_step, CACHE=fault)
    for compared in (baseline, None):
        assert standing(verdict_of(server, CACHE, compared)) == ("fail" if fault else "pass")


@pytest.mark.parametrize(
    ("flag", "reason"),
    [
        ("--no-enable-prefix-caching", "switched off"),
        pytest.param("--disable-log-stats", "neither cache counters", marks=slow),
        pytest.param("--block-size=65536", "can fill a block", marks=slow),
    ],
)
def test_what_cant_be_measured_is_skipped(server, flag, reason):
    verdict = verdict_of(server.serve(flag), CACHE)
    assert standing(verdict) == "skipped"
    assert reason in verdict.summary


def test_a_cache_that_was_dead_before_is_blamed_only_under_a_floor(server):
    baseline = measure_baseline(server.serve(CACHE="none"), CACHE)
    assert standing(verdict_of(server, CACHE, baseline)) == "fail, warning"
    floor = only("prefix_cache", {"min_hit_ratio": 0.9})
    assert standing(verdict_of(server, floor, baseline)) == "fail"


@slow
@pytest.mark.parametrize(
    ("file", "find", "replace", "said"),
    [
        (MANAGER, "request.text[:end]", "request.text[end - self.step : end]", "another position"),
        (MANAGER, "request.text[:end]", "request.text[:end:2]", "never sent"),
        (ENGINE, "self.cache.enable_caching and not scored", "False", "lost hits"),
    ],
    ids=["hash without the parent", "hash of half the tokens", "no lookup"],
)
def test_subtle_faults_fail(server, stock_baseline, file, find, replace, said):
    server.patch(standin.edit("fault", file, find, replace)).serve()
    verdict = verdict_of(server, CACHE, stock_baseline)
    assert standing(verdict) == "fail"
    assert said in verdict.summary


@pytest.mark.parametrize(
    ("others", "flags", "fault"),
    [
        (traffic.mixed, [], ""),
        (traffic.mixed, [DETAILS], "half"),
        pytest.param(traffic.mixed, [DETAILS], "", marks=slow),
        pytest.param(traffic.mixed, [], "half", marks=slow),
        pytest.param(traffic.mixed, [], "none", marks=slow),
        pytest.param(traffic.hitting, [], "half", marks=slow),
        pytest.param(traffic.missing, [], "", marks=slow),
    ],
)
def test_other_clients_change_no_verdict(server, stock_baseline, others, flags, fault):
    crowded = WithTraffic(server.serve(*flags, CACHE=fault), others)
    assert standing(verdict_of(crowded, CACHE, stock_baseline)) == ("fail" if fault else "pass")


@slow
@pytest.mark.parametrize("flags", [[], [DETAILS]], ids=str)
@pytest.mark.parametrize(("fault", "expected"), [("", "pass"), ("none", "fail")])
def test_a_probe_that_others_evict_is_no_failure(server, stock_baseline, flags, fault, expected):
    server.serve("--block-size=128", *flags, KV_BLOCKS=16, CACHE=fault)
    verdict = verdict_of(WithTraffic(server, traffic.flooding), CACHE, stock_baseline)
    assert standing(verdict) == expected
