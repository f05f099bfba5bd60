import pytest

from sparkctl.checks import measure_baseline
from sparkctl.checks.config import PerformanceConfig
from sparkctl.checks.performance import judge
from sparkctl.checks.probes.performance import PerformanceSample
from tests.checks import traffic
from tests.checks.bench import only, standing, verdict_of

PERFORMANCE = only("performance")
DRAFTER = "--speculative-config=mtp"


def sample(first=(0.20, 0.21, 0.22), each=(0.020, 0.021, 0.022), **changes):
    parts = {"capacity_tokens": 100_000, "capacity_in_blocks": 300_000, "quiet": True}
    return PerformanceSample(first_token=first, per_token=each, **parts | changes)


USUAL = sample()
SLOW = (0.060, 0.061, 0.062)
DRAFTING = sample(drafted=400, accepted=280)

CASES = {
    "as it was": (USUAL, USUAL, "pass"),
    "no baseline": (None, USUAL, "skipped"),
    "a fifth slower": (USUAL, sample(each=(0.025, 0.025, 0.026)), "pass"),
    "decoding takes three times as long": (USUAL, sample(each=SLOW), "fail"),
    "so does the first token": (USUAL, sample(first=(0.6, 0.6, 0.7)), "fail"),
    "one sample is still fast": (USUAL, sample(each=(0.021, 0.2, 0.3)), "pass"),
    "within the baseline's noise": (sample(each=(0.005, 0.02, 0.05)), sample(each=SLOW), "pass"),
    "too brief to matter": (sample(first=(0.005,) * 3), sample(first=(0.03,) * 3), "pass"),
    "traffic now": (USUAL, sample(each=SLOW, quiet=False), "pass"),
    "traffic before": (sample(quiet=False), sample(each=SLOW), "pass"),
    "a busy host explains it": (USUAL, sample(each=SLOW, host_load=2), "pass"),
    "but not all of it": (USUAL, sample(each=(0.5,) * 3, host_load=2), "fail"),
    "a tenth less capacity": (USUAL, sample(capacity_tokens=90_000), "pass"),
    "half the capacity, under traffic": (
        USUAL,
        sample(capacity_tokens=50_000, quiet=False),
        "fail",
    ),
    "tokens count, not blocks": (USUAL, sample(capacity_in_blocks=100_000), "pass"),
    "an old vLLM has only blocks": (
        sample(capacity_tokens=None),
        sample(capacity_tokens=None, capacity_in_blocks=100_000),
        "fail",
    ),
    "tokens are not compared with blocks": (sample(capacity_tokens=None), USUAL, "pass"),
    "acceptance falls": (DRAFTING, sample(drafted=400, accepted=80), "fail"),
    "acceptance wavers": (DRAFTING, sample(drafted=400, accepted=240), "pass"),
    "too few drafts to tell": (sample(drafted=6, accepted=4), sample(drafted=6), "pass"),
    "the drafter stopped": (DRAFTING, sample(drafted=0), "fail"),
    "others' drafts": (DRAFTING, sample(drafted=4000, accepted=800, quiet=False), "pass"),
}


@pytest.mark.parametrize(("before", "after", "expected"), CASES.values(), ids=CASES)
def test_verdict(before, after, expected):
    assert standing(judge(PerformanceConfig(), after, before)) == expected


@pytest.mark.parametrize(
    ("load", "note"), [({"quiet": False}, "other clients"), ({"host_load": 2}, "host was busy")]
)
def test_a_timing_under_other_load_is_reported_and_not_vouched_for(load, note):
    verdict = judge(PerformanceConfig(), sample(each=SLOW, **load), USUAL)
    row = verdict.rows[-1].cells()
    assert row[:4] == ("decode rate", "47.6 tokens/s", "16.4 tokens/s", "-66%")
    assert note in row[4]
    assert "decode rate" not in verdict.summary.partition(";")[0]


def test_it_times_the_servers_tokens_and_sees_other_clients(server):
    server.serve(TOKEN_SECONDS=0.002)
    alone = measure_baseline(server, PERFORMANCE).performance
    assert alone.quiet
    assert len(alone.per_token) == 3
    assert alone.capacity_tokens == 4096 * 16
    crowded = traffic.WithTraffic(server, traffic.missing)
    assert not measure_baseline(crowded, only("performance", {"samples": 2})).performance.quiet


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ({"KV_BLOCKS": 2048}, "KV capacity went from 65,536 tokens to 32,768 tokens"),
        ({"DRAFT_ACCEPTANCE": 0.25}, "draft acceptance went from 75 % to 25 %"),
    ],
    ids=str,
)
def test_a_loss_on_the_server_fails(server, fault, said):
    baseline = measure_baseline(server.serve(DRAFTER), PERFORMANCE)
    verdict = verdict_of(server.serve(DRAFTER, **fault), PERFORMANCE, baseline)
    assert standing(verdict) == "fail"
    assert said in verdict.summary


@pytest.mark.slow
def test_a_slowed_server_fails(server, stock_baseline):
    baseline = stock_baseline.model_copy(update={"performance": sample(each=(1e-5,) * 3)})
    config = only("performance", {"samples": 2}, attempts=1)
    verdict = verdict_of(server.serve(TOKEN_SECONDS=0.2), config, baseline)
    assert standing(verdict) == "fail"
    assert "decode rate went from" in verdict.summary
