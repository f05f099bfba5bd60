"""`rollback`: a former release, from each host's own copy."""

from collections.abc import Mapping, Sequence

from sparkctl.agent.state import STOCK, Record, Release, State
from sparkctl.checks import CHECK_NAMES
from sparkctl.commands.way_back import already_back, is_spent, previous_change
from sparkctl.deploy.deployment import Attempt
from sparkctl.deploy.fleet import Fleet, fleet_of
from sparkctl.deploy.history import stored_evidence
from sparkctl.deploy.link import Link
from sparkctl.deploy.planning import Options, Plan, Planner
from sparkctl.deploy.recovery import Recovered, Recovery
from sparkctl.deploy.run import Run
from sparkctl.deploy.undo import conclude_stuck
from sparkctl.deploy.unit import Unit
from sparkctl.deploy.waves import run_waves
from sparkctl.errors import Refused, SparkctlError
from sparkctl.project.selection import served_units
from sparkctl.release.drift import Footprint
from sparkctl.release.route import Route, route_to_stored, stored_recipe, stored_secrets

_SHORTEST_ID = 4
_NO_EARLIER = "it has no earlier release"
_BACK_ALREADY = "it has the release that the others return to, so it stays"


def transact(plan: Plan) -> Attempt:
    """The server may be the reason for the rollback, so nothing waits to measure it first."""
    head = plan.unit.head
    with Attempt(plan, "rollback") as attempt:
        baseline = stored_evidence(head, head.survey.state.committed)
        attempt.stage()
        attempt.stop()
        attempt.swap()
        attempt.start()
        attempt.commit(attempt.check(baseline, accept=CHECK_NAMES))
    return attempt


def roll_back(run: Run, options: Options, to: str | None) -> None:
    planner = Planner(options)
    with fleet_of(served_units(run.selection, whole=True), run) as fleet, Recovery() as recovery:
        fleet.require_services()
        fleet.each(recovery.settle, after=[Unit.connect])
        staying = _staying(fleet, recovery.results) if to is None else set()
        moving = [unit for unit in fleet.units if unit not in staying]
        plans = fleet.each(lambda unit: _plan(unit, planner, to), moving)
        if not fleet.has_problems:
            _carry_out(fleet, plans)


def _carry_out(fleet: Fleet, plans: Sequence[Plan]) -> None:
    for unit in (plan.unit for plan in plans if not plan.reason):
        fleet.run.conclude(unit.names, "unchanged")
    run_waves(fleet, [plan for plan in plans if plan.reason], transact, revert=False)


def _staying(fleet: Fleet, recoveries: Mapping[Unit, Recovered | None]) -> set[Unit]:
    """Conclude the units that have no step to take."""
    sound = {unit: recoveries[unit] for unit in fleet.units if not unit.has_problems}
    spent = {unit: each for unit, each in sound.items() if each and is_spent(each)}
    for unit, recovered in spent.items():
        if not recovered.troubles:
            _conclude_settled(unit, recovered)
    back = [unit for unit in already_back(sound) if unit not in spent]
    at_the_end = [unit for unit in sound if unit not in spent and not _has_way_back(unit)]
    if len(at_the_end) == len(fleet.units):
        fleet.each(_refuse_at_the_end)
        return {*at_the_end}
    reasons = dict.fromkeys(back, _BACK_ALREADY) | dict.fromkeys(at_the_end, _NO_EARLIER)
    for unit, reason in reasons.items():
        unit.warn(reason)
        unit.run.conclude(unit.names, "unchanged")
    return {*spent, *reasons}


def _conclude_settled(unit: Unit, recovered: Recovered) -> None:
    down = [link.name for link in unit.links if not link.survey.service.running]
    if down and recovered.change.was_running:
        hint = f"`sparkctl rollback --to {unit.head.survey.state.release.id}` starts it."
        conclude_stuck(unit, SparkctlError(f"the server is down on {', '.join(down)}", hint))
    else:
        unit.run.conclude(unit.names, "rolled-back")


def _has_way_back(unit: Unit) -> bool:
    return any(previous_change(link.survey.state) for link in unit.links)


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
    unit.run.secrets.update(recipe.secrets, stored_secrets(unit.head))
    return planner.admit(unit, routes, recipe.expectations(release))


def _to_previous(link: Link) -> Route:
    state = link.survey.state
    if previous_change(state) in (STOCK.id, None):
        return route_to_stored(link, STOCK, None)
    record = state.find(previous_change(state))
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
