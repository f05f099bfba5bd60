"""Three-way merges, by `git merge-file`. Changes that overlap or touch are a conflict."""

import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sparkctl.errors import Refused
from sparkctl.patching.diff_reader import split_lines
from sparkctl.patching.diff_writer import Region

_MAX_CONFLICT_COUNT = 127  # git exits with the number of conflicts, and with more for an error.


@dataclass(frozen=True)
class Merged:
    lines: list[str]
    """With diff3 markers around each conflict."""
    is_clean: bool


def merge(
    base: Sequence[str], changes: Sequence[Region], upstream: Sequence[str], labels: Sequence[str]
) -> Merged:
    """`upstream` with our `changes` to `base`. The labels name ours, the base and upstream."""
    patched = list(base)
    for change in reversed(changes):
        patched[change.start : change.end] = change.lines
    sides = {"patched": patched, "base": base, "upstream": upstream}
    command = ["git", "merge-file", "--stdout", "--diff3", *(f"-L{label}" for label in labels)]
    with tempfile.TemporaryDirectory(prefix="sparkctl-merge-") as folder:
        for name, lines in sides.items():
            Path(folder, name).write_bytes("".join(lines).encode())
        try:
            done = subprocess.run([*command, *sides], cwd=folder, capture_output=True)
        except FileNotFoundError:
            raise Refused("porting needs git, which is not on PATH", "Install git.") from None
    if not 0 <= done.returncode <= _MAX_CONFLICT_COUNT:
        raise Refused(f"git merge-file failed: {done.stderr.decode(errors='replace').strip()}")
    return Merged(split_lines(done.stdout.decode()), is_clean=done.returncode == 0)


def first_marker(text: str) -> int | None:
    """The number of the first line that is a conflict marker."""
    lines = enumerate(text.split("\n"), 1)
    starts = ("<<<<<<< ", "||||||| ", ">>>>>>> ")
    return next((number for number, line in lines if line.startswith(starts)), None)
