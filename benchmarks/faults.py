"""The whole fault campaign, but for the guest's power cuts. The first broken promise ends it.

python -m benchmarks.faults [steps] [real]
"""

import random
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import product
from pathlib import Path

from tests.faults import real
from tests.faults.experiments import Bisecting, Comparing
from tests.faults.launches import Upgrading
from tests.faults.rig import Rig
from tests.faults.sweeps import FAULTS, Sweeps
from tests.support.lab import Lab
from tests.support.proxy import Proxy
from tests.support.sshd import running_sshd
from tests.support.standin import marking

KILLS, LINK_FAULTS, FULL_DISKS = 20, 3, 8
Result = tuple[str, int]


def sweep(ranks: int, work: Callable[[Sweeps], int], kind: type[Rig] = Rig) -> int:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as top, kind(Path(top), ranks).wired() as rig:
        return work(Sweeps(rig))


def at_every_step() -> Iterator[Result]:
    for fault, (ranks, rank), failing in product(FAULTS, [(1, 0), (2, 0), (2, 1)], (False, True)):
        work = partial(Sweeps.with_the_controller_watching, fault=fault, failing=failing, rank=rank)
        yield fault.__name__.replace("_", " "), sweep(ranks, work)
    for failing in (False, True):
        yield "SIGKILL", sweep(1, partial(Sweeps.sigkill_and_again_in_recovery, failing=failing))
        yield "modelled power cut", sweep(1, partial(Sweeps.power_cuts, failing=failing))
        for fault in FAULTS:
            work = partial(Sweeps.with_the_controller_watching, fault=fault, failing=failing)
            yield "in a change of runtime and launch", sweep(1, work, Upgrading)
        work = partial(Sweeps.power_cuts, failing=failing)
        yield "in a change of runtime and launch", sweep(1, work, Upgrading)


def in_experiments() -> Iterator[Result]:
    for name, kind in {"in compare": Comparing, "in bisect": Bisecting}.items():
        for fault in FAULTS:
            work = partial(Sweeps.with_the_controller_watching, fault=fault, failing=True)
            yield name, sweep(1, work, kind)
        yield name, sweep(1, partial(Sweeps.power_cuts, failing=True), kind)


def for_real() -> Iterator[Result]:
    chance = random.Random(1)
    with (
        tempfile.TemporaryDirectory() as top,
        running_sshd(Path(tempfile.mkdtemp(dir=top))) as sshd,
        Proxy(sshd.port) as proxy,
        real.small_disk(Path(top, "small")) as mounted,
        closing(Lab(Path(top, "small"))) as lab,
    ):
        assert mounted, "run this as a user who can mount a tmpfs"
        box = lab.add(**sshd.variables("ssh", proxy.port), ansible_timeout=5)
        lab.serve(marking("alpha"))
        faults = [("controller killed", real.killing, 4)] * KILLS
        for how, for_good in product(("drop", "freeze"), (False, True)):
            name = f"link: {how}, {'for good' if for_good else 'for 2 s'}"
            faults += [(name, real.breaking(proxy, how, for_good=for_good), 8)] * LINK_FAULTS
        faults += [("file system filled", real.filling(lab.folder), 8)] * FULL_DISKS
        span = real.seconds_of_a_change(lab)
        for name, disturb, lease in faults:
            real.disturb_a_rollout(lab, box, disturb, chance.uniform(0, span), lease=lease)
            yield name, 1


def main(parts: list[str]) -> None:
    made: Counter[str] = Counter()
    known = {"steps": at_every_step, "experiments": in_experiments, "real": for_real}
    for part in parts or known:
        for name, count in known[part]():
            made[name] += count
            print(f"  {name}: {count}", file=sys.stderr, flush=True)
    for name, count in made.items():
        print(f"{count:6}  {name}")
    print(f"{made.total():6}  faults: no mixed tree, no lost original, no wrong report")


if __name__ == "__main__":
    main(sys.argv[1:])
