"""What an unfinished `compare` or `bisect` has measured, kept in the project for its rerun."""

import json
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import TypeAdapter, ValidationError

from sparkctl import __version__
from sparkctl.agent import durable
from sparkctl.agent.hashing import digest
from sparkctl.deploy.run import Run

T = TypeVar("T")
FOLDER = Path(".sparkctl", "unfinished")
_KEPT_SECONDS = 24 * 3600


class Saved(Generic[T]):
    """Each name has a list of results, one for each start."""

    def __init__(self, run: Run, shape: type[dict[str, list[T]]], *conditions: object) -> None:
        """Results count only under the same `conditions`, which must hold no secret."""
        self._run, self._adapter, self._lock = run, TypeAdapter(shape), threading.Lock()
        folder = run.selection.project / FOLDER
        self._path = folder / f"{run.report.command}-{name_for(__version__, *conditions)}.json"
        self._results: dict[str, list[T]] = {}
        with suppress(OSError, ValidationError):  # it is only measured again
            for path in folder.iterdir():
                if time.time() - path.stat().st_mtime > _KEPT_SECONDS:
                    path.unlink()
            self._results = self._adapter.validate_json(self._path.read_bytes())

    def __getitem__(self, name: str) -> list[T]:
        return [*self._results.get(name, ())]

    def add(self, name: str, result: T) -> None:
        with self._lock:
            self._results.setdefault(name, []).append(result)
            try:
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._path.parents[1].joinpath(".gitignore").write_text("*\n")
                durable.replace(self._path, self._adapter.dump_json(self._results))
            except OSError as error:
                text = f"a rerun would have to measure this again: {self._path}: {error.strerror}"
                self._run.emit((), "warning", text)

    def discard(self) -> None:
        """The run has its answer, so the next one measures afresh."""
        with suppress(OSError):
            self._path.unlink()


def name_for(*values: object) -> str:
    return digest(json.dumps(values, default=repr).encode())[:16]
