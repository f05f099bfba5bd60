"""All the units of one run, connected."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import TypeVar

from sparkctl.deploy.link import Link
from sparkctl.deploy.parallel import each
from sparkctl.deploy.run import Run
from sparkctl.deploy.unit import Unit
from sparkctl.errors import BadInput, SparkctlError
from sparkctl.project.selection import Assignment

R = TypeVar("R")


class Fleet:
    def __init__(self, assignments: Sequence[Assignment], run: Run) -> None:
        self.run = run
        self.units = [Unit(assignment, run) for assignment in assignments]
        self.links = [link for unit in self.units for link in unit.links]

    @property
    def has_problems(self) -> bool:
        return any(unit.has_problems for unit in self.units)

    def each(
        self,
        work: Callable[[Unit], R],
        units: Sequence[Unit] | None = None,
        *,
        after: Sequence[Callable[[Unit], object]] = (),
    ) -> list[R]:
        """For steps before any change. An error refuses its unit, which then has no result.

        Each unit takes the steps in `after` first, and waits for no other unit between them.
        """

        def attempt(unit: Unit) -> list[R]:
            try:
                for step in after:
                    if not unit.has_problems:
                        step(unit)
                return [] if unit.has_problems else [work(unit)]
            except SparkctlError as error:
                unit.blame(error)
                self.run.conclude(unit.names, "refused")
                return []

        chosen = self.units if units is None else units
        return [*chain.from_iterable(each(chosen, attempt, self.run.forks))]

    def hold(self, units: Sequence[Unit]) -> None:
        """One host comes first, so that of two controllers one gets all and the other none."""
        self.each(Unit.hold, sorted(units, key=lambda unit: unit.head.name)[:1])
        if not self.has_problems:
            self.each(Unit.hold, units)

    def require_services(self) -> None:
        if bare := [link.name for link in self.links if link.target.launch.service is None]:
            raise BadInput(
                f"the inventory gives {bare[0]} no vllm_service, so nothing can restart it",
                "`sparkctl doctor` finds the server and prints the lines to add.",
            )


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
