"""What sparkctl has learnt about the latest start that it made, one small file a fact.

On a full disk a note is lost, and the start goes ahead.
"""

import contextlib
import dataclasses
import json
import os
import time
from pathlib import Path

from .logfile import Mark


class Notes:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / "start"

    def begin(self, mark: Mark) -> None:
        """Forget the start before. `mark` is where its log ended."""
        with contextlib.suppress(OSError):
            self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            for note in self._folder.iterdir():
                note.unlink()
        self.add("mark", json.dumps(dataclasses.asdict(mark)))
        self.add("began", str(time.time()))

    def add(self, name: str, text: str = "") -> None:
        """The first note of a name stands."""
        with contextlib.suppress(OSError):
            note = os.open(self._folder / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            with open(note, "w") as file:
                file.write(text)

    def get(self, name: str) -> str | None:
        try:
            return (self._folder / name).read_text()
        except OSError:
            return None

    def has(self, name: str) -> bool:
        return self.get(name) is not None

    def began(self) -> float:
        return float(self.get("began") or 0)

    def mark(self) -> Mark:
        try:
            return Mark(**json.loads(self.get("mark") or "{}"))
        except (TypeError, ValueError):
            return Mark()
