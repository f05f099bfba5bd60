"""How often do the timings fail a harmless release, and how often do they catch a slow one?

    python -m benchmarks.checks_noise

Simulates rollouts with the product's own rules for ending rounds, judging, and starting again.
"""

import argparse
import math
import random
from dataclasses import dataclass

from sparkctl.checks import ChecksConfig
from sparkctl.checks.intervals import Timing
from sparkctl.checks.probes import speed
from sparkctl.checks.session import Scope

SHORT = ("first_token", "decode", "sampled", "together", "together_sampled")
LONG = ("long_prefill", "long_decode")
# Of first starts, this share follows a cold compile and is 11 to 26% slower, as on an H200.
COLD = 0.25
# Of rounds, this share stalls and takes up to twice as long.
STALLS = 0.02
AFFORDABLE_ROUNDS = 6


@dataclass(frozen=True)
class Noise:
    name: str
    start: float
    """The standard deviation between starts."""
    round: float
    """And between rounds."""
    drift: float = 1
    """The most by which a stored baseline's day differs, either way."""


NOISES = (
    Noise("as measured", 0.02, 0.02),
    Noise("a noisier host", 0.025, 0.05),
    Noise("stored evidence", 0.02, 0.02, 24 / 20),
)


def timings(
    chance: random.Random, scope: Scope, noise: Noise, cost: float, before: speed.Timings
) -> speed.Timings:
    """One start of a server. Half of its luck is common to all figures."""
    common = chance.gauss(0, noise.start / math.sqrt(2))
    levels = {
        key: cost * math.exp(chance.gauss(common, noise.start / math.sqrt(2)))
        for key in SHORT + LONG
    }

    def timing(key: str) -> Timing:
        stall = chance.uniform(1, 2) if chance.random() < STALLS else 1
        return Timing(cost=levels[key] * stall * math.exp(chance.gauss(0, noise.round)), seconds=1)

    taken: dict[str, tuple[Timing, ...]] = dict.fromkeys(SHORT, ())
    for rounds in range(1, 1 + (len(before["decode"]) if before else AFFORDABLE_ROUNDS)):
        taken = {key: (*series, timing(key)) for key, series in taken.items()}
        if speed.is_clear(scope, taken, before, rounds):
            break
    return {**taken, **{key: (timing(key),) for key in LONG}}


def rollout(chance: random.Random, noise: Noise, slowdown: float) -> tuple[bool, bool]:
    """Whether it is rolled back, and whether it took a second start."""
    scope = Scope(ChecksConfig(), stored=noise.drift > 1)
    before = timings(chance, scope, noise, noise.drift ** chance.uniform(-1, 1), {})

    def objections(cost: float) -> dict[str, bool]:
        verdicts = speed.judge_timings(scope, timings(chance, scope, noise, cost, before), before)
        return {each.check: each.provisional for each in verdicts if each.blocking}

    cold = chance.uniform(1.11, 1.26) if chance.random() < COLD else 1
    first = objections(slowdown * cold)
    if not first or not all(first.values()):
        return bool(first), False
    return bool(first.keys() & objections(slowdown).keys()), True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=1000)
    count = parser.parse_args().rollouts
    slowdowns = (1, 1.05, 1.13, 1.25, 2)
    print("| Rolled back | Harmless | 5% slower | 13% | 25% | Half the speed | Second starts |")
    print("|---" * 7 + "|")
    for noise in NOISES:
        chance = random.Random(0)
        runs = [[rollout(chance, noise, slowdown) for _ in range(count)] for slowdown in slowdowns]
        counts = [sum(failed for failed, _ in each) for each in runs] + [
            sum(twice for _, twice in runs[0])
        ]
        cells = " | ".join(f"{each / count:.1%}" for each in counts)
        print(f"| {noise.name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
