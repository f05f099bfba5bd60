"""Mappings and lists that remember where each entry was written, and how."""

from dataclasses import dataclass
from typing import Any

from sparkctl.errors import BadInput


@dataclass(frozen=True, slots=True)
class Place:
    source: str
    line: int | None = None
    written: str | None = None
    """The text of a number or a boolean there, which its value may not give back: 1.10, 010, no."""

    def __str__(self) -> str:
        return self.source if self.line is None else f"{self.source}:{self.line}"

    def error(self, problem: str, hint: str = "") -> BadInput:
        return BadInput(f"{self}: {problem}", hint)


class Table(dict[Any, Any]):
    def __init__(self) -> None:
        super().__init__()
        self.places: dict[Any, Place] = {}

    def put(self, key: object, value: object, place: Place) -> None:
        self[key] = value
        self.places[key] = place

    def overlay(self, other: "Table", *, deep: bool = False) -> None:
        """Take the entries of `other`. With `deep`, tables under the same key are merged too."""
        shared = self.keys() & other.keys() if deep else ()
        pairs = {key: (self[key], other[key]) for key in shared}
        self.update(other)
        self.places.update(other.places)
        for key, (below, above) in pairs.items():
            if isinstance(below, Table) and isinstance(above, Table):
                self[key] = Table()
                self[key].overlay(below)
                self[key].overlay(above, deep=True)

    def as_written(self) -> "Table":
        """A copy in which numbers and booleans are the text that their author typed."""
        copy = Table()
        for key, value in self.items():
            place = self.places[key]
            if isinstance(value, int | float):
                value = place.written or str(value)
            copy.put(key, value, place)
        return copy


class Items(list[Any]):
    def __init__(self) -> None:
        super().__init__()
        self.places: dict[Any, Place] = {}

    def add(self, value: object, place: Place) -> None:
        self.places[len(self)] = place
        self.append(value)
