"""Do `bisect` and `compare` give the right answers on real vLLM?

    python -m benchmarks.experiments FOLDER [CASE...]

Each case is one real command against a server on the CPU, and takes some minutes. Its report is
kept in FOLDER, and a case that has one there is not run again, so the campaign can be interrupted
and resumed. The exit code is 1 if a target is missed.

The `same` cases need a machine whose own speed is steady. Their `paced` twins do not: there a
tiny model waits at each step for a clock, as a large one waits for its GPU.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import yaml

from benchmarks.checks_campaign import serving
from benchmarks.checks_cases import SCHEDULER, before, in_a_step
from tests.support.standin import CACHE, edit, write_patchset

Document = dict[str, Any]
SELF_COMPARISONS, FEWEST_SAME = 20, 19
SHORT = {"budget": 20, "prefix_cache": False, "output": False}
SHORT |= {"performance": {"long_context": False, "memory": False}}
HITS = {"performance": False, "output": False}


@dataclass(frozen=True)
class Case:
    command: Sequence[str]
    is_right: Callable[[Document], bool]
    patchsets: Sequence[Document] = ()
    play: Document = field(default_factory=dict)
    is_paced: bool = False


def harmless(count: int) -> list[Document]:
    """Each adds a constant to a module that every server imports."""
    anchor = "logger = init_logger(__name__)\n"
    return [
        before(anchor, SCHEDULER, f"UNUSED_{n} = {n}") | {"name": f"fine-{n}"} for n in range(count)
    ]


def slower(share: float) -> Document:
    """Each step of the engine takes that much longer."""
    since = "min(time.monotonic() - getattr(self, 'at', 0), 1)"
    return in_a_step(f"time.sleep({share} * {since}); self.at = time.monotonic()") | {
        "name": "slow"
    }


def pacing() -> Document:
    """Each step takes 40 ms, and half a millisecond more for each token."""
    begin = before("        self.current_step += 1\n", SCHEDULER, "self.began = time.monotonic()")
    due = "self.began + 0.04 + scheduler_output.total_num_scheduled_tokens / 2000"
    end = in_a_step(f"time.sleep(max({due} - time.monotonic(), 0))")
    return begin | {"name": "pace", "edits": [*begin["edits"], *end["edits"]]}


def paced(case: Case) -> Case:
    return replace(case, patchsets=[pacing(), *case.patchsets], is_paced=True)


def finds(*culprits: str, starts: int) -> Callable[[Document], bool]:
    return lambda report: report["culprits"] == [*culprits] and report["starts"] <= starts


def brackets(change: float) -> Callable[[Document], bool]:
    def is_right(report: Document) -> bool:
        figures = report["candidates"]["site"]["figures"]
        return any(
            it["name"] == "decode rate" and it["low"] <= change <= it["high"] for it in figures
        )

    return is_right


def _among(others: list[Document], placed: dict[int, Document]) -> list[Document]:
    for position, patchset in placed.items():
        others.insert(position, patchset)
    return others


_LONGEST_HIT = CACHE["edits"][0]
_SETS = edit("sets", "vllm/envs.py", "import tempfile\n", "import tempfile\n\nNO_HITS = True\n")
_READS = edit(
    "reads",
    _LONGEST_HIT["file"],
    _LONGEST_HIT["find"],
    "        import vllm.envs\n\n"
    "        hits = 'NO_HITS' not in vars(vllm.envs)\n"
    "        max_cache_hit_length = (request.num_tokens - 1) * hits\n",
)
_SAME = Case(
    ["compare"], lambda it: it["candidates"]["site"]["verdict"] == "same", play={"checks": SHORT}
)
_SLOWER = Case(["compare"], brackets(-0.15), [slower(1 / 0.85 - 1)], {"checks": SHORT})
_NUMBERS = range(1, SELF_COMPARISONS + 1)
CASES = {
    "one-in-eight": Case(
        ["bisect"],
        finds("patchsets.no-cache", starts=6),
        _among(harmless(7), {5: CACHE}),
        {"checks": HITS},
    ),
    "pair": Case(
        ["bisect"],
        finds("patchsets.sets", "patchsets.reads", starts=12),
        _among(harmless(6), {2: _SETS, 6: _READS}),
        {"checks": HITS},
    ),
    "flag": Case(
        ["bisect"],
        finds("args.max-num-batched-tokens", starts=6),
        harmless(3),
        {"checks": HITS, "args": {"max-num-batched-tokens": 2}},
    ),
    "slowdown": Case(
        ["bisect"],
        finds("patchsets.slow", starts=9),
        _among(harmless(3), {1: slower(1)}),
        {"checks": SHORT},
    ),
    "15%-slower": _SLOWER,
    "batch-size": Case(
        ["compare", "--vary", "args.max-num-seqs=1"],
        lambda it: it["candidates"]["args.max-num-seqs=1"]["verdict"] == "worse",
        play={"checks": {"budget": 60}},
    ),
    **{f"same-{number:02}": _SAME for number in _NUMBERS},
    "paced-15%-slower": paced(_SLOWER),
    **{f"paced-same-{number:02}": paced(_SAME) for number in _NUMBERS},
}


def run(case: Case, project: Path) -> Document:
    names = [write_patchset(project, each).name for each in case.patchsets]
    play = {"hosts": "all", "patchsets": names, **case.play}
    (project / "site.yml").write_text(yaml.safe_dump([play]))
    command = [sys.executable, "-m", "sparkctl", *case.command, "site.yml", "-i", "hosts.yml"]
    done = subprocess.run([*command, "--json"], cwd=project, stdout=subprocess.PIPE, text=True)
    if done.returncode not in (0, 1):
        sys.exit(f"sparkctl exited with {done.returncode}")
    report: Document = json.loads(done.stdout)
    return report | {"load": os.getloadavg()[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE")
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"no case is called {unknown[0]}; there are {', '.join(CASES)}")
    options.folder.mkdir(parents=True, exist_ok=True)
    files = {name: options.folder / f"{name}.json" for name in options.cases or CASES}
    missing = [name for name, file in files.items() if not file.exists()]
    for is_paced, names in groupby(missing, lambda name: CASES[name].is_paced):
        with serving("tiny", pacing()) if is_paced else serving("plain") as host:
            for name in names:
                files[name].write_text(json.dumps(run(CASES[name], host.folder)))
    wrong = []
    for name, file in files.items():
        report = json.loads(file.read_text())
        is_right = report["exit_code"] == 0 and CASES[name].is_right(report)
        wrong += [name] * (not is_right)
        verdicts = [
            f"{it['verdict']}: {it['summary']}" for it in report.get("candidates", {}).values()
        ]
        answer = report.get("finding") or "; ".join(verdicts)
        facts = f"{report['starts']} starts, load {report['load']:.1f}"
        print(f"{name:14}{'right' if is_right else 'WRONG':7}{facts}: {answer}")
    series = Counter(name.rstrip("0123456789") for name in wrong)
    allowed = dict.fromkeys(("same-", "paced-same-"), SELF_COMPARISONS - FEWEST_SAME)
    sys.exit(any(count > allowed.get(name, 0) for name, count in series.items()))


if __name__ == "__main__":
    main()
