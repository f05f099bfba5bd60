"""The verdicts of `compare`, on simulated starts."""

import random

import pytest

from sparkctl.checks import Evidence, Row
from sparkctl.checks.comparison import Start, compare
from sparkctl.checks.intervals import Timing
from sparkctl.checks.probes.speed import SpeedSample
from sparkctl.checks.verdict import failed, inconclusive

RATE = Row(name="decode rate", before=50, after=44)
KEYS = ("first_token", "decode", "sampled", "together", "together_sampled")


def start(chance, *, cost=1.0, noise=0.03, capacity=1000, probes=(), **costs):
    """A start has its own level, and each of its rounds scatters around that."""
    level = chance.lognormvariate(0, 0.02) * 0.02

    def series(key):
        usual = level * costs.get(key, cost)
        return [Timing(cost=usual * chance.lognormvariate(0, noise), seconds=1) for _ in range(10)]

    sample = SpeedSample(capacity_tokens=capacity, timings={key: series(key) for key in KEYS})
    return Start(evidence=Evidence(performance=sample), probes=probes, load_seconds=60)


def compared(seed=0, **candidate):
    chance, noise = random.Random(seed), candidate.get("noise", 0.03)
    reference = [start(chance, noise=noise) for _ in range(2)]
    return compare(reference, [start(chance, **candidate)])


@pytest.mark.parametrize(
    ("candidate", "verdict"),
    [
        ({}, "same"),
        ({"cost": 0.8}, "better"),
        ({"together": 0.5}, "better"),
        ({"cost": 1.2}, "worse"),
        ({"capacity": 700}, "worse"),
        ({"capacity": 980}, "same"),
        ({"decode": 0.7, "together": 1.4}, "mixed"),
        ({"cost": 0.7, "capacity": 500}, "mixed"),
        ({"noise": 0.6}, "inconclusive"),
        ({"cost": 0.5, "probes": [failed("output.sense", "nonsense")]}, "worse"),
        ({"cost": 0.5, "probes": [failed("performance.memory", "it leaks")]}, "worse"),
        ({"probes": [failed("prefix_cache", "a longer prompt gets no hits")]}, "worse"),
        ({"probes": [failed("performance.decode", "by chance").showing({}, RATE)]}, "same"),
        ({"cost": 0.5, "probes": [inconclusive("output.loss", "no time")]}, "inconclusive"),
        ({"cost": 0.5, "probes": [failed("health", "the engine died")]}, "broken"),
    ],
)
def test_verdicts(candidate, verdict):
    assert compared(**candidate).verdict == verdict


def test_nothing_timed_is_not_the_same():
    assert compare([Start()], [Start()]).verdict == "inconclusive"


def test_a_figure_that_the_first_measurement_had_no_time_for_is_still_compared():
    chance = random.Random(0)
    assert compare([Start(), start(chance)], [start(chance, cost=0.7)]).verdict == "better"


def test_a_release_is_the_same_as_itself():
    verdicts = [compared(seed).verdict for seed in range(200)]
    # Starts that scatter by 2% are more than 5% apart in 4 runs of 100, and that is not `same`.
    assert verdicts.count("same") >= 185
    assert verdicts.count("same") + verdicts.count("inconclusive") >= 196


def test_a_known_change_lies_in_its_interval():
    results = [compared(seed, cost=1 / 0.85) for seed in range(200)]
    rates = [it for each in results for it in each.figures if it.name == "decode rate"]
    assert sum(rate.low <= -0.15 <= rate.high for rate in rates) >= 186
    assert sum(each.verdict == "worse" for each in results) >= 190


def test_a_reference_that_drifts_widens_the_interval():
    chance = random.Random(1)
    result = compare([start(chance), start(chance, cost=1.4)], [start(chance)])
    assert result.verdict == "inconclusive"


def test_a_lucky_start_on_a_restless_machine_is_seldom_better():
    """The reference's own starts are a sixth apart, as they can be on a shared virtual machine."""
    chance = random.Random(1)
    runs = [[start(chance, cost=1 / rate) for rate in (24, 20.3, 29)] for _ in range(50)]
    verdicts = [compare(starts[:2], starts[2:]).verdict for starts in runs]
    assert verdicts.count("better") <= 10
