import math

import pytest

from sparkctl import checks
from sparkctl.checks import ChecksConfig, Evidence, judge, measure_baseline
from sparkctl.checks.evidence import Effort
from sparkctl.checks.intervals import QUANTITIES, Timing, figure
from sparkctl.checks.probes import speed
from sparkctl.checks.probes.speed import SpeedSample
from sparkctl.checks.session import Scope
from sparkctl.checks.verdict import NO_TIME, by_check, failed
from tests.checks import traffic
from tests.checks.bench import (
    PATIENT,
    Clocked,
    blocking,
    only,
    only_probes,
    probes_of,
    standing,
    verdict_of,
)

DRAFTER = "--speculative-config=mtp"
CALM = (1, 1.01, 0.99, 1.005, 0.995)
WILD = (0.3, 3, 1, 0.4, 2.5)


def series(factor=1, scatter=CALM, *, load=1, typical=None, seconds=1):
    return tuple(
        Timing(
            cost=0.02 * factor * each,
            typical=typical and 0.02 * typical * each,
            load=load,
            seconds=seconds,
        )
        for each in scatter
    )


def sample(capacity_tokens=100_000, capacity_in_blocks=300_000, **timings):
    timings = {"decode": series(), "together": series(), **timings}
    return SpeedSample(
        capacity_tokens=capacity_tokens, capacity_in_blocks=capacity_in_blocks, timings=timings
    )


def verdict(before, after, *, stored=False, changed=(), **settings):
    scope = Scope(ChecksConfig(performance=settings), stored=stored, changed=changed)
    [combined] = by_check([*speed.judge(scope, after, before)])
    return combined


USUAL = sample()
DRAFTING = sample(drafts=series(1 / 2.19))
CASES = {
    "as it was": (USUAL, USUAL, "pass"),
    "no baseline": (None, USUAL, "skipped"),
    "8% slower": (USUAL, sample(decode=series(1.08)), "pass"),
    "13% slower": (USUAL, sample(decode=series(1.13)), "fail"),
    "slower only under load": (USUAL, sample(together=series(1.3)), "fail"),
    "slower only when sampling": (sample(sampled=series()), sample(sampled=series(1.2)), "fail"),
    "the first token is late": (
        sample(first_token=series()),
        sample(first_token=series(2)),
        "fail",
    ),
    "one round of a long prompt, three times as slow": (
        sample(long_decode=series(1, [1])),
        sample(long_decode=series(3, [1])),
        "fail",
    ),
    "one round, a fifth slower": (
        sample(long_decode=series(1, [1])),
        sample(long_decode=series(1.2, [1])),
        "pass",
    ),
    "one round stalls": (USUAL, sample(decode=series(1, (1, 9, 1, 1.01, 0.99))), "pass"),
    "too brief to matter": (
        sample(first_token=series(seconds=0.005)),
        sample(first_token=series(4)),
        "pass",
    ),
    "too noisy to know": (USUAL, sample(decode=series(1, WILD)), "inconclusive"),
    "a new client explains it": (
        USUAL,
        sample(decode=series(1.25, load=1.4)),
        "inconclusive, warning",
    ),
    "but not ten times": (USUAL, sample(decode=series(10, load=1.4)), "fail"),
    "nor half the speed": (USUAL, sample(decode=series(2, load=1.4)), "fail"),
    "a client on both sides explains nothing": (
        sample(decode=series(load=1.4)),
        sample(decode=series(1.2, load=1.4)),
        "fail",
    ),
    "a client's prefills don't move the median step": (
        sample(decode=series(typical=1)),
        sample(decode=series(1.4, load=1.2, typical=1)),
        "pass",
    ),
    "on a quiet server, occasional stalls count": (
        sample(decode=series(typical=1)),
        sample(decode=series(1.4, typical=1)),
        "fail",
    ),
    "and so they do beside a trace of other traffic": (
        sample(decode=series(1, [1], load=1.06, typical=1) + series(typical=1)[1:]),
        sample(decode=series(1.4, typical=1)),
        "fail",
    ),
    "or beside the same client on both sides": (
        sample(decode=series(1.4, load=1.2, typical=1)),
        sample(decode=series(2.8, load=1.2, typical=1)),
        "fail",
    ),
    "a client that has left": (sample(decode=series(1.1, load=1.5)), USUAL, "pass"),
    "a busy host could explain half the speed": (
        USUAL,
        sample(decode=series(2, load=3)),
        "inconclusive",
    ),
    "a tenth less capacity": (USUAL, sample(90_000), "pass"),
    "half the capacity": (USUAL, sample(50_000), "fail"),
    "tokens count, not blocks": (USUAL, sample(capacity_in_blocks=100_000), "pass"),
    "an old vLLM has only blocks": (sample(None), sample(None, 100_000), "fail"),
    "tokens are not compared with blocks": (sample(None), USUAL, "pass"),
    "tokens a step fall from 3.19 to 2.66": (DRAFTING, sample(drafts=series(1 / 1.66)), "fail"),
    "they waver": (DRAFTING, sample(drafts=series(1 / 2.1)), "pass"),
    "the drafter is gone": (DRAFTING, USUAL, "fail"),
}


@pytest.mark.parametrize(("before", "after", "expected"), CASES.values(), ids=CASES)
def test_verdict(before, after, expected):
    assert standing(verdict(before, after)) == expected


def test_a_drafter_may_be_taken_away_on_purpose():
    assert standing(verdict(DRAFTING, USUAL, changed=["args.speculative-config"])) == "pass"


@pytest.mark.parametrize(("factor", "expected"), [(1.2, "pass"), (1.6, "fail")])
def test_stored_evidence_allows_for_a_days_drift(factor, expected):
    assert standing(verdict(USUAL, sample(decode=series(factor)), stored=True)) == expected


def test_a_figure_is_shown_with_its_interval():
    [_, row, _] = verdict(USUAL, sample(decode=series(1.25))).rows
    assert row.cells() == ("decode rate", "50 tokens/s", "40 tokens/s", "-20%", "-24% to -15%")


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ({"sampled": series(1 / 1.08)}, "pass"),
        ({"sampled": series(1 / 1.03)}, "fail"),
        ({"sampled": series(1 / 1.08, WILD)}, "fail"),
        ({"sampled": series(1 / 1.5), "workload": series()}, "fail"),
        ({"sampled": series(1 / 40, [1])}, "fail"),
        ({}, "fail"),
    ],
)
def test_min_speedup_demands_a_gain_that_is_shown(after, expected):
    scope = Scope(ChecksConfig(performance={"min_speedup": 1.05}))
    assert (
        standing(speed.judge_speedup(scope, after, {"sampled": series(), "workload": series()}))
        == expected
    )


def test_one_stall_in_two_rounds_shows_no_change():
    found = figure(QUANTITIES["sampled"], [series(1, [40, 1])], [series(1, [1, 1])])
    assert found.low < 0 < found.high


def test_a_baseline_can_show_by_itself_that_it_is_too_noisy():
    scope = Scope(ChecksConfig())
    assert not [*speed.too_noisy(scope, USUAL)]
    assert [*map(standing, speed.too_noisy(scope, sample(decode=series(1, WILD))))] == [
        "inconclusive"
    ]


def test_figures_take_in_the_noise_between_starts():
    def width(*starts):
        sides = [
            Evidence(performance=SpeedSample(timings={"decode": series(each)})) for each in starts
        ]
        [figure] = checks.figures(sides[::2], sides[1::2])
        assert (figure.name, figure.higher_is_better) == ("decode rate", True)
        assert figure.low < figure.change < figure.high
        assert math.isclose(figure.candidate, figure.reference * (1 + figure.change))
        return figure.high - figure.low

    assert width(1, 1, 1, 1, 1, 1) < width(1, 1) < width(1, 1, 1.2, 0.8, 0.8, 1.2)


DECODE = only_probes("performance.decode", "performance.capacity")


@pytest.mark.parametrize(("second", "expected"), [(0.05, "pass"), (0.06, "fail")])
def test_what_a_cold_start_may_explain_earns_a_second_start(server, second, expected):
    baseline = measure_baseline(Clocked(server.serve(), 0.05), DECODE)
    first = judge(Clocked(server, 0.06), DECODE, [], baseline)
    assert (first.passed, first.wants_second_start) == (False, True)
    told = []
    last = judge(
        Clocked(server, second), DECODE, [], baseline, earlier=first, on_verdict=told.append
    )
    assert (standing(*last.verdicts), last.wants_second_start) == (expected, False)
    assert tuple(told) == last.verdicts == last.evidence.verdicts
    assert last.evidence.timings["decode"][0].cost == pytest.approx(second)


@pytest.mark.parametrize(("later", "passes"), [(0.05, True), (0.08, False)])
def test_verify_times_a_doubtful_slowdown_once_more(server, later, passes):
    stored = measure_baseline(Clocked(server.serve(), 0.05), DECODE)
    clocked = Clocked(server, 0.08)

    def recover(text):
        if text == "timing round 1":
            clocked.step = next(steps)

    steps, clocked.progress = iter((0.08, later)), recover
    judgement = checks.verify(clocked, DECODE, [], stored)
    assert judgement.passed == passes
    assert judgement.verdicts[0].summary.startswith("timed once more")


def test_a_gross_slowdown_earns_none_and_ends_the_rounds_early(server):
    baseline = measure_baseline(Clocked(server.serve(), 0.05), DECODE)
    judgement = judge(Clocked(server, 0.5), DECODE, [], baseline)
    assert not judgement.wants_second_start
    assert "decode rate went from 20 tokens/s to 2 tokens/s" in judgement.verdicts[0].summary
    assert len(judgement.evidence.timings["decode"]) < len(baseline.timings["decode"])


def test_a_slow_long_context_fails(server):
    config = only_probes("performance.long_context")
    baseline = measure_baseline(Clocked(server.serve(), 0.05), config)
    verdict = verdict_of(Clocked(server, 0.15), config, baseline)
    assert [*blocking(verdict)] == ["performance.long_context"]


def test_heavy_probes_leave_room_for_other_clients(server):
    config = only("performance", PATIENT | {"long_context": False, "memory": False})
    assert measure_baseline(server.serve(), config).performance.sizes.width == 4
    crowded = traffic.WithTraffic(server, traffic.missing)
    assert measure_baseline(crowded, config).performance.sizes.width == 3


def test_verify_leaves_that_room_too_whatever_the_commit_measured(server):
    class Crowded(traffic.WithTraffic):
        def replay(self, calls, *, width, **options):
            widths.append(min(width, len(calls)))
            return super().replay(calls, width=width, **options)

    config = ChecksConfig(prefix_cache=False, performance=PATIENT, output={"sampling": False})
    stored, widths = measure_baseline(server.serve(), config), []
    wide = {"width": 32}
    sizes = stored.performance.sizes.model_copy(update=wide)
    stored = stored.but(
        performance=stored.performance.model_copy(update={"sizes": sizes}),
        endurance=stored.endurance.model_copy(update=wide),
    )
    judgement = checks.verify(Crowded(server, traffic.missing), config, [], stored, full=True)
    assert judgement.passed
    assert max(widths) <= 8
    assert judgement.evidence.long_context.prompt_tokens < 65_536 / 4
    assert standing(probes_of(*judgement.verdicts)["performance.together"]) == "skipped"


@pytest.mark.parametrize(
    ("fault", "probe", "said"),
    [
        ({"KV_BLOCKS": 2048}, "performance.capacity", "went from 65,536 tokens to 32,768 tokens"),
        ({"DRAFT_ACCEPTANCE": 0.5}, "performance.drafts", "went from 3 a step to 2 a step"),
    ],
    ids=["capacity", "drafts"],
)
def test_a_loss_on_the_server_fails(server, fault, probe, said):
    config = only_probes(probe, performance=PATIENT)
    baseline = measure_baseline(server.serve(DRAFTER), config)
    assert said in blocking(verdict_of(server.serve(DRAFTER, **fault), config, baseline))[probe]


@pytest.mark.parametrize(
    ("field", "seconds", "expected"),
    [
        ("performance", 10, "inconclusive"),
        ("long_context", 10, "skipped"),
        ("long_context", 25, "inconclusive"),
        ("long_context", 40, "fail"),
    ],
)
def test_being_too_slow_to_be_timed_is_no_way_past(stock_baseline, field, seconds, expected):
    before = stock_baseline.but(efforts={field: Effort(seconds=10)})
    after = before.but(**{field: None}, efforts={field: Effort(seconds=seconds, problem=NO_TIME)})
    config = only_probes("performance.decode" if field == "performance" else f"performance.{field}")
    assert standing(*checks.verdicts_for(config, after, before)) == expected


@pytest.mark.parametrize(("factor", "expected"), [(1.2, "pass"), (2, "fail")])
@pytest.mark.parametrize(
    "gap",
    [
        {"breakdown": failed("health", "it died")},
        {"efforts": {"performance": Effort(seconds=1, problem="it answered 500")}},
    ],
    ids=["died", "failed"],
)
def test_what_the_old_server_could_not_show_is_compared_with_its_commit(gap, factor, expected):
    def evidence(**fields):
        return Evidence(model="m", task="generate", **fields)

    before = checks.completed(evidence(**gap), evidence(performance=USUAL))
    after = evidence(performance=sample(decode=series(factor)))
    assert standing(*checks.verdicts_for(DECODE, after, before)) == expected
    assert not checks.completed(evidence(**gap), Evidence(model="n", performance=USUAL)).timings


def test_a_lesser_figure_that_shows_nothing_is_not_called_a_pass():
    judged = verdict(sample(sampled=series()), sample(sampled=series(1, WILD)))
    assert judged.summary == "passed: capacity, decode, together; skipped: sampled"
