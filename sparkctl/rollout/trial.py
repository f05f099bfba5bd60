"""Adds a patch set to the committed release for a while. It is never committed."""

from collections.abc import Callable
from typing import TypeVar

from sparkctl.checks import Server
from sparkctl.errors import Refused
from sparkctl.patching import PatchSet
from sparkctl.rollout.attempt import Attempt
from sparkctl.rollout.fleet import fleet_of
from sparkctl.rollout.footprint import Footprint
from sparkctl.rollout.link import Link
from sparkctl.rollout.planning import Options, Plan, Planner
from sparkctl.rollout.project import served_units
from sparkctl.rollout.recovery import recover
from sparkctl.rollout.route import stored_recipe
from sparkctl.rollout.run import Run
from sparkctl.rollout.unit import Unit
from sparkctl.rollout.waves import run_waves

R = TypeVar("R")


def try_out(run: Run, added: PatchSet, work: Callable[[Server], R]) -> dict[str, R]:
    """Restart each unit with `added`, do `work`, and restart it as it was.

    The results are by rank 0's name. A unit without one has its problems in the run's report.
    """
    planner = Planner(Options())
    results: dict[str, R] = {}

    def plan(unit: Unit) -> Plan:
        unit.each(_require_intact)
        recipe = stored_recipe(unit.head, unit.head.survey.state.release)
        run.secrets.update(recipe.secrets)
        planned = planner.plan(unit, recipe.plus(added))
        if (outcome := unit.head.report.patchsets[added.name]).state == "not-applicable":
            raise Refused(f"{added.name} {outcome.detail}")
        return planned

    def transact(plan: Plan) -> Attempt:
        with Attempt(plan, run.report.command) as attempt:
            attempt.stage()
            attempt.stop()
            attempt.swap()
            attempt.start()
            plan.unit.begin(run.report.command, "probing")
            results[plan.unit.head.name] = work(attempt.server)
        return attempt

    with fleet_of(served_units(run.selection, whole=True), run) as fleet:
        fleet.require_services()
        fleet.connect()
        fleet.each(recover)
        plans = fleet.each(plan)
        if not fleet.has_problems:
            run_waves(fleet, plans, transact, revert=False)
    return results


def _require_intact(link: Link) -> None:
    if flaw := Footprint(link.survey).flaw():
        raise Refused(flaw, "Run `sparkctl rollout` first.")
