"""Times `sparkctl patchset check` with every bundled patch set, on official wheels.

    python benchmarks/patchset_check.py [VERSION...]

Each run is a fresh process. The target is under 3 s on any one tree.
"""

import json
import platform
import resource
import statistics
import subprocess
import sys
import tempfile
import time

from sparkctl.patching import bundled_folder, wheel_tree

TARGET_SECONDS = 3.0
RUNS = 5
# 0.23.0 has the most to analyse.
VERSIONS = ["0.20.2", "0.23.0", "0.29.0", "0.35.0"]


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def check(names: list[str], root: str, project: str) -> tuple[float, float]:
    """Seconds on the clock and on the CPU."""
    command = [sys.executable, "-m", "sparkctl", "patchset", "check", *names, "--json"]
    wall, cpu = time.perf_counter(), cpu_seconds()
    report = subprocess.check_output([*command, "--root", root], cwd=project)
    seconds = time.perf_counter() - wall, cpu_seconds() - cpu
    assert list(json.loads(report)["patchsets"]) == names
    return seconds


def main() -> int:
    names = sorted(path.parent.name for path in bundled_folder().glob("*/patchset.yaml"))
    print(f"{', '.join(names)}; Python {platform.python_version()}; median of {RUNS} runs")
    print("vLLM     wall s  CPU s")
    slowest = 0.0
    for version in sys.argv[1:] or VERSIONS:
        root = str(wheel_tree(version))
        with tempfile.TemporaryDirectory() as project:
            runs = [check(names, root, project) for _ in range(RUNS)]
        wall, cpu = map(statistics.median, zip(*runs, strict=True))
        print(f"{version:8} {wall:6.2f} {cpu:6.2f}")
        slowest = max(slowest, wall)
    print(
        f"Target, under {TARGET_SECONDS:.0f} s: {'met' if slowest < TARGET_SECONDS else 'missed'}"
    )
    return int(slowest >= TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
