"""The machine in one line, to go beside figures that were measured on it."""

import os
import platform
import re
from collections import Counter
from pathlib import Path

from .shell import run


def describe_hardware() -> str:
    listed = run(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], 20)
    gpus = Counter(listed.output.splitlines() if listed.exit_code == 0 else ())
    named = re.search(r"^model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    parts = [name if count == 1 else f"{count} x {name}" for name, count in gpus.items()]
    processor = named[1] if named else platform.machine()
    cores = len(os.sched_getaffinity(0))
    return ", ".join(
        [*parts, f"{cores} core{'s' * (cores > 1)} of {processor}", f"{memory:.0f} GiB"]
    )
