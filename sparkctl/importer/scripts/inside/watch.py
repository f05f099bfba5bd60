"""Runs a script in a process namespace of its own, and records what it leaves running."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path


def survivors() -> list[str]:
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        if int(process.name) not in (1, os.getpid()):
            with contextlib.suppress(OSError):
                words = (process / "cmdline").read_text(errors="replace").replace("\0", " ")
                found.append(" ".join(words.split()))
    return [command for command in found if command]


def main(command: list[str]) -> int:
    Path(os.environ["SPARKCTL_STARTED"]).touch()
    try:
        status = subprocess.call(command)
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr)
        return 127
    with open(os.environ["SPARKCTL_JOURNAL"], "a") as journal:
        journal.writelines(f"daemon\t{command}\n" for command in survivors())
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
