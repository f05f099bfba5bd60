"""Runs the programs of ansible-core, for what only Ansible can read."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from sparkctl.agent.redaction import redact
from sparkctl.documents import Place

TIMEOUT = 300


def run_tool(
    argv: Sequence[str], project: Path, why: str, place: Place, env: Mapping[str, str] | None = None
) -> str:
    """The tool's output. `why` tells the user what at `place` needed it."""
    program = shutil.which(argv[0]) or shutil.which(argv[0], path=os.path.dirname(sys.executable))
    if program is None:
        raise place.error(
            f"{why} needs {argv[0]}, which is not installed",
            "`pip install ansible-core` brings ansible-inventory and ansible-vault.",
        )
    try:
        done = subprocess.run(
            [program, *argv[1:]],
            cwd=project,
            env={**os.environ, "ANSIBLE_NOCOLOR": "1", **(env or {})},
            stdin=subprocess.DEVNULL,
            # Ansible asks for a vault password on the terminal, so leave it one only for a person.
            start_new_session=not os.isatty(0),
            capture_output=True,
            timeout=TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise place.error(f"{argv[0]} did not finish in {TIMEOUT} s") from None
    except OSError as error:
        raise place.error(f"{argv[0]} can't be run: {error.strerror}") from error
    if done.returncode:
        raise place.error(f"{argv[0]} could not read {why}", _error_lines(done.stderr))
    return done.stdout.decode(errors="replace")


def _error_lines(stderr: bytes) -> str:
    """Ansible's own messages, without the excerpts of files that it sets between them."""
    text = stderr.decode(errors="replace")
    if script_said := re.search(r"(?m)^Standard error from inventory script:\n(.+\n){1,20}", text):
        return redact(script_said[0].rstrip())
    # Before 2.19 it is a warning among others, folded at any blank.
    if script_said := re.search(r"had\san\sexecution\serror:\s((?:[^[\n].*\n){1,20})", text):
        return redact(" ".join(script_said[1].split()))
    lines = text.splitlines()
    messages = [line for line in lines if line.startswith(("[ERROR]", "ERROR!", "[WARNING]"))]
    return redact("\n".join(messages[:8] or lines[-8:]))
