"""Finds where code went between two versions, by the lines that identify it."""

import ast
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median_low

from sparkctl.importer.base import Base
from sparkctl.importer.capture import as_text
from sparkctl.importer.folders import files
from sparkctl.importer.hunks import Region
from sparkctl.patching.analysis.syntax import parse

_SHORTEST_LANDMARK = 12
_MOST_LANDMARKS = 12
_REACH = 25

Landmarks = Mapping[str, int]
"""Lines that occur once in their file, without their indent, and the index of each."""


@dataclass(frozen=True)
class OldFile:
    path: str
    lines: Sequence[str]

    @cached_property
    def landmarks(self) -> Landmarks:
        return landmarks(self.lines)

    def around(self, change: Region) -> Landmarks:
        """The nearest landmarks; within the function, if there is one, since those move whole."""
        reach = range(change.start - _REACH, change.end + _REACH)
        near = {line: index for line, index in self.landmarks.items() if index in reach}
        for function in self._functions:
            if function.start < change.start and change.end <= function.stop:
                near = {line: index for line, index in near.items() if index in function} or near
                break

        def distance(line: str) -> int:
            return max(change.start - near[line], near[line] - change.end + 1, 0)

        return {line: near[line] for line in sorted(near, key=distance)[:_MOST_LANDMARKS]}

    @cached_property
    def _functions(self) -> list[range]:
        """Outermost first."""
        syntax = parse("".join(self.lines))
        return [
            range(node.lineno - 1, node.end_lineno or node.lineno)
            for node in (ast.walk(syntax) if syntax else ())
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        ]


@dataclass(frozen=True)
class Upgrade:
    old: Base
    new: Base

    def homes(self, wanted: Landmarks, path: str) -> list[str]:
        """The files of `path`'s package that hold most of the lines now, and did not before."""
        package = path.partition("/")[0]
        return [
            name
            for name, lines in self._lines.items()
            if name.partition("/")[0] == package
            and name != path
            and holds_most(wanted, lines)
            and not holds_most(wanted, stripped(self.old.text(name) or ""))
        ]

    @cached_property
    def _lines(self) -> dict[str, set[str]]:
        names = [name for name in files(self.new.folder) if name.endswith(".py")]
        old, new = self.old.tree.read(names), self.new.tree.read(names)
        return {
            name: stripped(as_text(new[name]) or "") for name in names if new[name] != old[name]
        }


def landmarks(lines: Sequence[str]) -> Landmarks:
    bare = [line.strip() for line in lines]
    counts = Counter(bare)
    return {
        line: index
        for index, line in enumerate(bare)
        if counts[line] == 1 and len(line) >= _SHORTEST_LANDMARK
    }


def stripped(text: str) -> set[str]:
    return set(map(str.strip, text.split("\n")))


def holds_most(wanted: Landmarks, lines: set[str]) -> bool:
    return 2 * len(wanted.keys() & lines) > len(wanted)


def locate(wanted: Landmarks, change: Region, lines: Sequence[str]) -> tuple[slice, slice] | None:
    """The old lines around a change and their counterpart in `lines`, if it has just one."""
    there = landmarks(lines)
    shifts = {wanted[line]: there[line] - wanted[line] for line in wanted if line in there}
    if 2 * len(shifts) <= len(wanted):
        return None
    usual = median_low(shifts.values())
    agreed = sorted(index for index, shift in shifts.items() if abs(shift - usual) <= _REACH)
    first, last = agreed[0], agreed[-1]
    start, end = min(first, change.start), max(last + 1, change.end)
    new_start = max(0, start + shifts[first])
    return slice(start, end), slice(new_start, max(new_start, end + shifts[last]))
