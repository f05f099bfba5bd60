"""The slow steps of an install: runs their commands, shows their progress, and caches results."""

import fcntl
import os
import shutil
import subprocess
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from sparkctl.cache import cache_dir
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


def cached_folder(name: str, fill: Callable[[Path], None], progress: Progress) -> Path:
    """Filled in place, since a virtual environment can't be moved; a mark says that it is whole."""
    folder = cache_dir().absolute() / "sandbox" / name
    whole = folder / ".complete"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (folder.parent / f"{name}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress.step(f"Waiting for another sparkctl to finish {name}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not whole.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            whole.touch()
    return folder
