"""`rollback`: a former release, from each host's own copy."""

from sparkctl.agent.state import STOCK, Record, Release, State
from sparkctl.errors import Refused
from sparkctl.rollout.attempt import Attempt
from sparkctl.rollout.deploy import REGRESSIONS
from sparkctl.rollout.fleet import fleet_of
from sparkctl.rollout.footprint import Footprint
from sparkctl.rollout.history import stored_evidence
from sparkctl.rollout.link import Link
from sparkctl.rollout.planning import Options, Plan, Planner
from sparkctl.rollout.project import served_units
from sparkctl.rollout.recovery import recover
from sparkctl.rollout.route import Route, route_to_stored, stored_recipe
from sparkctl.rollout.run import Run
from sparkctl.rollout.unit import Unit
from sparkctl.rollout.waves import run_waves

_SHORTEST_ID = 4


def transact(plan: Plan) -> Attempt:
    """The server may be the reason for the rollback, so nothing waits to measure it first."""
    head = plan.unit.head
    with Attempt(plan, "rollback") as attempt:
        baseline = stored_evidence(head, head.survey.state.committed)
        attempt.stage()
        attempt.stop()
        attempt.swap()
        attempt.start()
        attempt.commit(attempt.check(baseline, accept=REGRESSIONS))
    return attempt


def roll_back(run: Run, options: Options, to: str | None) -> None:
    planner = Planner(options)
    at_the_end: list[Unit] = []

    def plan(unit: Unit) -> Plan | None:
        if recover(unit) and (to is None or unit.has_problems):
            if not unit.has_problems:  # what was pending is what the user wants gone
                run.conclude(unit.names, "rolled-back")
            return None
        if to is None and not any(_way_back(link.survey.state) for link in unit.links):
            at_the_end.append(unit)
            return None
        return _plan(unit, planner, to)

    with fleet_of(served_units(run.selection, whole=True), run) as fleet:
        fleet.require_services()
        fleet.connect()
        plans = [*filter(None, fleet.each(plan))]
        if len(at_the_end) == len(fleet.units):
            fleet.each(_refuse_at_the_end)
        if not fleet.has_problems:
            for unit in at_the_end:
                unit.warn("it has no earlier release")
            for unit in (*at_the_end, *(each.unit for each in plans if not each.reason)):
                run.conclude(unit.names, "unchanged")
            run_waves(fleet, [each for each in plans if each.reason], transact, revert=False)


def _refuse_at_the_end(unit: Unit) -> None:
    unit.step = "plan"
    release = unit.head.survey.state.release.id
    raise Refused(
        f"it is on release {release}, and there is none before that",
        "`sparkctl history` lists what `rollback --to` can return to.",
    )


def _plan(unit: Unit, planner: Planner, to: str | None) -> Plan:
    unit.begin("plan", "planning")
    routes = unit.by_host(lambda link: _to_previous(link) if to is None else _to_named(link, to))
    if len({route.release.id for route in routes.values()}) > 1:
        targets = ", ".join(f"{host} to {route.release.id}" for host, route in routes.items())
        raise Refused(f"the ranks would part ways: {targets}", "Name one release with --to.")
    release = routes[unit.head.name].release
    recipe = stored_recipe(unit.head, release)
    unit.run.secrets.update(recipe.secrets)
    return planner.admit(unit, routes, recipe.expectations(release))


def _way_back(state: State) -> str | None:
    return state.committed.change.previous if state.committed else None


def _to_previous(link: Link) -> Route:
    state = link.survey.state
    if _way_back(state) in (STOCK.id, None):
        return route_to_stored(link, STOCK, None)
    record = state.find(_way_back(state))
    if record is None:
        raise Refused(
            "the release before this one is no longer in the host's history",
            "`sparkctl history` lists those that are, and `--to stock` always works.",
        )
    return route_to_stored(link, _usable(link, record), record.change.previous)


def _to_named(link: Link, name: str) -> Route:
    release = STOCK if name == STOCK.id else _usable(link, _named(link.survey.state, name))
    return route_to_stored(link, release, Footprint(link.survey).way_back_from(release))


def _named(state: State, name: str) -> Record:
    latest = {record.change.release.id: record for record in state.history}
    begun = [id for id in latest if id.startswith(name) and len(name) >= _SHORTEST_ID]
    if name in latest or len(begun) == 1:
        return latest.get(name) or latest[begun[0]]
    known = ", ".join(dict.fromkeys([*reversed(latest), STOCK.id]))
    raise Refused(f"{name!r} names no single release in its history", f"It has: {known}.")


def _usable(link: Link, record: Record) -> Release:
    change = record.change
    if change.release.files and change.identity != link.survey.install.identity:
        raise Refused(
            f"release {change.release.id} was made for another build of vLLM, and its files would "
            f"corrupt this one, {link.survey.install.vllm_version}",
            "`sparkctl rollout` composes one for this build; `--to stock` removes what is left.",
        )
    return change.release
