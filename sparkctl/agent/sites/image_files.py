"""The pristine files of one image. An image never changes, so nothing is asked of it twice."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from .. import durable, wire
from ..hashing import digest
from .visit import File, Visit, inside, of_image


class ImageFiles:
    def __init__(
        self, image: str, python: str, cache: Path | None = None, known_as: str = ""
    ) -> None:
        """`cache` is a file, which only `save` writes. `known_as` outlasts Docker's id."""
        self.image, self.known_as = image, known_as or image
        self._visit = Visit.to_image(image, python)
        self._cache, self._cache_key = cache, f"{self.known_as} {python}"
        self._answers = self._load()
        self._saved = len(self._answers)

    def ask(self, request: Mapping[str, Any]) -> Any:
        if request["op"] == "recorded":
            return self._by_path("recorded", request["paths"])
        key = digest(wire.dumps(request))
        if key not in self._answers:
            self._answers[key] = self._visit.ask(request)
        answer = self._answers[key]
        return of_image(answer, self.known_as) if request["op"] == "install" else answer

    @property
    def root(self) -> str:
        return str(self.ask({"op": "install"})["root"])

    def read(self, paths: Sequence[str]) -> dict[str, File | None]:
        return dict(wire.decode(dict[str, File | None], self._by_path("read", paths)))

    def save(self) -> None:
        """The next command, and an undo on a full disk, then need no container."""
        if self._cache and len(self._answers) > self._saved:
            with suppress(OSError):
                durable.write(self._cache, wire.dumps({self._cache_key: self._answers}))
                self._saved = len(self._answers)

    def _by_path(self, op: str, paths: Sequence[str]) -> dict[str, Any]:
        if unknown := [inside(path) for path in paths if f"{op} {path}" not in self._answers]:
            found = self._visit.ask({"op": op, "root": self.root, "paths": unknown})
            self._answers.update({f"{op} {path}": found[path] for path in unknown})
        return {path: self._answers[f"{op} {path}"] for path in paths}

    def _load(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, LookupError, TypeError):
            if self._cache:
                return dict(json.loads(self._cache.read_bytes())[self._cache_key])
        return {}
