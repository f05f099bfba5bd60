"""All the units of one run, connected."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import TypeVar

from sparkctl.deploy.link import Link
from sparkctl.deploy.parallel import each
from sparkctl.deploy.recovery import Stuck, conclude_stuck
from sparkctl.deploy.run import Run
from sparkctl.deploy.unit import Unit
from sparkctl.errors import SparkctlError
from sparkctl.project.selection import Assignment

R = TypeVar("R")


class Fleet:
    def __init__(self, assignments: Sequence[Assignment], run: Run) -> None:
        self.run = run
        self.units = [Unit(assignment, run) for assignment in assignments]
        self.links = [link for unit in self.units for link in unit.links]
        self.failed: set[Unit] = set()
        """One is enough to end a changing command before any server stops."""

    def each(
        self,
        work: Callable[[Unit], R],
        units: Sequence[Unit] | None = None,
        *,
        first: Sequence[Callable[[Unit], object]] = (),
    ) -> list[R]:
        """For steps before any change. An error fails its unit, which then has no result.

        Each unit takes the steps in `first` before it, and waits for no other unit between them.
        """

        def attempt(unit: Unit) -> list[R]:
            try:
                for step in first:
                    step(unit)
                return [work(unit)]
            except SparkctlError as error:
                self.fail(unit, error)
                return []

        chosen = [it for it in (self.units if units is None else units) if it not in self.failed]
        return [*chain.from_iterable(each(chosen, attempt, self.run.forks))]

    def fail(self, unit: Unit, error: SparkctlError) -> None:
        self.failed.add(unit)
        if isinstance(error, Stuck):
            conclude_stuck(unit, error.cause)
        else:
            unit.record_error(error)
            unit.conclude("refused")

    def hold(self, units: Sequence[Unit], turn: str = "") -> None:
        """One host comes first, so that of two controllers one gets all and the other none."""
        ordered = sorted(units, key=lambda unit: unit.head.name)
        for some in (ordered[:1], ordered[1:]):
            if not self.failed:
                self.each(lambda unit: unit.hold(turn), some)


@contextmanager
def fleet_of(assignments: Sequence[Assignment], run: Run) -> Iterator[Fleet]:
    fleet = Fleet(assignments, run)
    try:
        yield fleet
        each(fleet.links, Link.release, run.forks)
    except KeyboardInterrupt:
        run.abandon()
        raise
    finally:
        for link in fleet.links:
            link.close()
