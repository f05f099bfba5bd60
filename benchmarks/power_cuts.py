"""Cuts the QEMU guest's power in mid-rollout, again and again.

python -m benchmarks.power_cuts [CUTS [SEED]]
"""

import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.faults.power import STEPS, PowerRig
from tests.support.guest import booted, built_image


def main(cuts: int = 20, seed: int = 1) -> None:
    chance = random.Random(seed)
    steps = (*STEPS, "stopping", "committing")
    ends: Counter[str] = Counter()
    with booted(built_image()) as guest, tempfile.TemporaryDirectory() as folder:
        guest.run("systemctl disable --now docker.socket docker containerd")  # for quicker boots
        with PowerRig(guest, Path(folder)) as rig:
            for number in range(cuts):
                before = rig.mark
                cut = rig.cut_during(steps[number % len(steps)], chance.random())
                untouched = "undone by the gate" if cut.undone_by_the_gate else "never touched"
                ending = untouched if cut.serves == before else "committed"
                ends[ending] += 1
                print(f"{number + 1:3}  while {cut.step}: whole, {ending}", flush=True)
            rig.prove_originals()
    print(f"{cuts} power cuts, no mixed tree, no lost original: {dict(ends)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
