"""Runs the slow commands of an install, and says how they are getting on."""

import os
import subprocess
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from sparkctl.errors import Refused

_LINES_IN_AN_ERROR = 12


class Progress(Protocol):
    def step(self, title: str) -> None:
        """A new step begins, and the last one has ended."""

    def detail(self, line: str) -> None:
        """The latest word from the current step."""


class Silent:
    def step(self, title: str) -> None:
        pass

    def detail(self, line: str) -> None:
        pass


def run_step(
    title: str,
    argv: Sequence[str | Path],
    progress: Progress,
    *,
    hint: str = "",
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> None:
    progress.step(title)
    tail: deque[str] = deque(maxlen=_LINES_IN_AN_ERROR)
    try:
        process = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            env={**without_python_settings(os.environ), **(env or {})},
            cwd=cwd,
        )
    except OSError as error:
        raise Refused(f"{title} failed: {argv[0]}: {error.strerror}", hint) from None
    with process:
        assert process.stdout
        try:
            for line in filter(None, map(str.strip, process.stdout)):
                tail.append(line)
                progress.detail(line)
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        raise Refused("\n  ".join([f"{title} failed:", *tail]), hint)


def without_python_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """PYTHONPATH and its kin are meant for the controller's interpreter, not for vLLM's."""
    return {name: value for name, value in environment.items() if not name.startswith("PYTHON")}
