"""Adds a patch set to the committed release for a while. It is never committed."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from sparkctl.checks import ChecksConfig, Server, await_health
from sparkctl.deploy.deployment import Attempt, CheckFailed
from sparkctl.deploy.fleet import fleet_of
from sparkctl.deploy.link import Link
from sparkctl.deploy.planning import Options, Plan, Planner
from sparkctl.deploy.recovery import Recovery
from sparkctl.deploy.run import Run
from sparkctl.deploy.server import UnitServer
from sparkctl.deploy.unit import Unit
from sparkctl.deploy.waves import run_waves
from sparkctl.errors import BadInput, Refused
from sparkctl.patching import PatchSet, Tree
from sparkctl.project.selection import Assignment, served_units
from sparkctl.release.drift import Footprint
from sparkctl.release.route import stored_recipe
from sparkctl.release.spec import names_of
from sparkctl.release.tree import HostTree

R = TypeVar("R")
Vet = Callable[[Tree], None]
"""May refuse rank 0's install, as it is now, in better words than a conflict has."""


def try_out(
    run: Run, added: PatchSet, work: Callable[[Server], R], *, vet: Vet = lambda _: None
) -> dict[str, R]:
    """Restart each unit with `added`, do `work`, and restart it as it was.

    A unit that serves with `added` already is not restarted. The results are by rank 0's name.
    A unit without one has its problems in the run's report.
    """
    planner = Planner(Options())
    results: dict[str, R] = {}

    def do_work(unit: Unit) -> None:
        unit.begin(run.report.command, "probing")
        results[unit.head.name] = work(UnitServer(unit))

    def work_in_place(unit: Unit) -> None:
        do_work(unit)
        run.conclude(unit.names, "unchanged")

    def transact(plan: Plan) -> Attempt:
        with Attempt(plan, run.report.command) as attempt:
            attempt.stage()
            attempt.stop()
            attempt.swap()
            _start_serving(attempt)
            do_work(plan.unit)
        return attempt

    with fleet_of(_chosen_units(run), run) as fleet, Recovery() as recovery:
        fleet.require_services()
        plan = partial(_plan, planner, added=added, vet=vet)
        plans = fleet.each(plan, after=[Unit.connect, recovery.settle])
        if not fleet.has_problems:
            fleet.each(work_in_place, [each.unit for each in plans if not each.reason])
            run_waves(fleet, [each for each in plans if each.reason], transact, revert=False)
    return results


def _chosen_units(run: Run) -> list[Assignment]:
    units = served_units(run.selection, whole=True)
    if run.selection.hosts is None and len(units) > 1:
        raise BadInput(
            f"{run.report.command} would restart {len(units)} servers",
            f"Choose with --hosts, such as `--hosts {units[0].ranks[0].name}` or `--hosts all`.",
        )
    return units


def _plan(planner: Planner, unit: Unit, added: PatchSet, vet: Vet) -> Plan:
    unit.step = "plan"
    unit.each(_require_intact)
    release = unit.head.survey.state.release
    if added.name not in names_of(release):
        vet(HostTree(unit.head))
    recipe = stored_recipe(unit.head, release)
    unit.run.secrets.update(recipe.secrets)
    planned = planner.plan(unit, recipe.plus(added))
    if (outcome := unit.head.report.patchsets[added.name]).state == "not-applicable":
        raise Refused(f"{added.name} {outcome.detail}")
    return planned


def _require_intact(link: Link) -> None:
    if flaw := Footprint(link.survey).flaw():
        raise Refused(flaw, "Run `sparkctl rollout` first.")


def _start_serving(attempt: Attempt) -> None:
    """A play with no checks does not wait for the model, and the work can't do without it."""
    attempt.start()
    if not attempt.unit.play.checks.any_on:
        health = await_health(attempt.server, ChecksConfig(), replaces={})
        if health.blocking:
            raise CheckFailed.of(health)
