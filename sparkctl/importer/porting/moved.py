"""Finds where code went between two versions, by its distinctive lines and its function's name."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from statistics import median_low

from sparkctl.importer.base import Base
from sparkctl.importer.capture import as_text
from sparkctl.importer.folders import files
from sparkctl.patching.analysis.syntax import outer_functions, parse
from sparkctl.patching.diff_writer import Region

_MIN_LANDMARK_LENGTH = 12
_MAX_LANDMARKS = 12
_MIN_SHARED_LANDMARKS = 3
"""One or two lines can be the same in unrelated code."""
_REACH = 25

Landmarks = Mapping[str, int]
"""Lines that occur once in their file, without their indent, and the index of each."""


@dataclass(frozen=True)
class OldFile:
    path: str
    lines: Sequence[str]

    @cached_property
    def landmarks(self) -> Landmarks:
        return _landmarks(self.lines)


@dataclass(frozen=True, eq=False)
class Code:
    """The code around one change, in the old version."""

    file: OldFile
    change: Region

    def __str__(self) -> str:
        return f"{self.file.path}:{self.change.start + 1}"

    @cached_property
    def function(self) -> str | None:
        """The qualified name of the function that holds it."""
        start, end = self.change.start, self.change.end
        for name, lines in _functions("".join(self.file.lines)).items():
            if lines.start <= start and lines.start < end <= lines.stop:
                return name
        return None

    @cached_property
    def landmarks(self) -> Landmarks:
        """The nearest ones; within the function, if there is one, since those move whole."""
        change = self.change
        reach = range(change.start - _REACH, change.end + _REACH)
        near = {line: index for line, index in self.file.landmarks.items() if index in reach}
        if self.function:
            lines = _functions("".join(self.file.lines))[self.function]
            near = {line: index for line, index in near.items() if index in lines} or near

        def distance(line: str) -> int:
            return max(change.start - near[line], near[line] - change.end + 1, 0)

        return {line: near[line] for line in sorted(near, key=distance)[:_MAX_LANDMARKS]}

    def is_in(self, text: str) -> bool:
        return _holds_most(self.landmarks, _stripped(text))

    def is_gone(self, text: str) -> bool:
        if self.function:
            return not (self.is_in(text) or self.is_defined_in(text))
        return _stripped(text).isdisjoint(self.landmarks) and bool(self.landmarks or not text)

    def is_defined_in(self, text: str) -> bool:
        if self.function is None:
            return False
        *classes, name = self.function.split(".")
        signs = [*(f"class {each}" for each in classes), f"def {name}("]  # Parsing is slow.
        return all(sign in text for sign in signs) and self.function in _functions(text)

    def locate(self, lines: Sequence[str]) -> tuple[slice, slice] | None:
        """Its old lines and their counterpart in `lines`, if it has just one."""
        wanted, there = self.landmarks, _landmarks(lines)
        shifts = {wanted[line]: there[line] - wanted[line] for line in wanted if line in there}
        if 2 * len(shifts) <= len(wanted):
            return None
        usual = median_low(shifts.values())
        agreed = sorted(index for index, shift in shifts.items() if abs(shift - usual) <= _REACH)
        first, last = agreed[0], agreed[-1]
        start, end = min(first, self.change.start), max(last + 1, self.change.end)
        new_start = max(0, start + shifts[first])
        return slice(start, end), slice(new_start, max(new_start, end + shifts[last]))

    def excerpt(self, window: slice) -> tuple[Sequence[str], list[Region]]:
        """Those old lines, and the change as counted from the first of them."""
        start, end = self.change.start - window.start, self.change.end - window.start
        return self.file.lines[window], [Region(start, end, self.change.lines)]


@dataclass(frozen=True)
class Upgrade:
    old: Base
    new: Base

    def places_of(self, code: Code) -> tuple[list[str], list[str]]:
        """The other files that gained its lines, and those that gained its function's name."""
        named = [
            path
            for path, (before, after) in self._changed_beside(code.file.path).items()
            if code.is_defined_in(after) and not code.is_defined_in(before)
        ]
        likely = [
            path
            for path in self.files_that_gained(code.landmarks, code.file.path)
            if path in named
            or len(code.landmarks.keys() & self._new_lines[path]) >= _MIN_SHARED_LANDMARKS
        ]
        return likely, named

    def files_that_gained(self, wanted: Landmarks, origin: str) -> list[str]:
        """Those that hold most of the lines now, and did not before."""
        return [
            path
            for path, (before, _) in self._changed_beside(origin).items()
            if _holds_most(wanted, self._new_lines[path])
            and not _holds_most(wanted, _stripped(before))
        ]

    def _changed_beside(self, origin: str) -> dict[str, tuple[str, str]]:
        package = origin.partition("/")[0] + "/"
        changed = self._changed.items()
        return {
            path: texts for path, texts in changed if path.startswith(package) and path != origin
        }

    @cached_property
    def _changed(self) -> dict[str, tuple[str, str]]:
        paths = [path for path in files(self.new.folder) if path.endswith(".py")]
        old, new = self.old.tree.read(paths), self.new.tree.read(paths)
        return {
            path: (as_text(old[path]) or "", as_text(new[path]) or "")
            for path in paths
            if new[path] != old[path]
        }

    @cached_property
    def _new_lines(self) -> dict[str, set[str]]:
        return {path: _stripped(after) for path, (_, after) in self._changed.items()}


@lru_cache(maxsize=256)
def _functions(text: str) -> dict[str, range]:
    """The lines of each function and method, by its qualified name."""
    syntax = parse(text)
    found = outer_functions(syntax) if syntax else ()
    return {name: range(node.lineno - 1, node.end_lineno or node.lineno) for name, node in found}


def _landmarks(lines: Sequence[str]) -> Landmarks:
    bare = [line.strip() for line in lines]
    counts = Counter(bare)
    return {
        line: index
        for index, line in enumerate(bare)
        if counts[line] == 1 and len(line) >= _MIN_LANDMARK_LENGTH
    }


def _stripped(text: str) -> set[str]:
    return set(map(str.strip, text.split("\n")))


def _holds_most(wanted: Landmarks, lines: set[str]) -> bool:
    return 2 * len(wanted.keys() & lines) > len(wanted)
