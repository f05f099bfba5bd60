"""`plan` and `rollout`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from sparkctl.agent.host import Host
from sparkctl.agent.settings import CommandSettings
from sparkctl.checks import ACCEPTABLE
from sparkctl.deploy.deployment import Attempt
from sparkctl.deploy.fleet import Fleet, fleet_of
from sparkctl.deploy.planning import Options, Plan, Planner
from sparkctl.deploy.recovery import Recovery, refuse_unsettled
from sparkctl.deploy.run import Run
from sparkctl.deploy.server import UnitServer
from sparkctl.deploy.unit import Unit
from sparkctl.deploy.waves import run_waves
from sparkctl.documents import suggestion
from sparkctl.errors import BadInput, Refused
from sparkctl.project.selection import Assignment, planned_units

ConfirmRemoval = Callable[[Mapping[str, Sequence[str]]], bool]
"""Is given, by host, the patch sets that would go."""


def transact(plan: Plan, accept: Collection[str]) -> Attempt:
    with Attempt(plan, "rollout") as attempt:
        baseline = attempt.measure_baseline(accept)
        attempt.stage()
        attempt.stop()
        attempt.swap()
        attempt.start()
        evidence = attempt.check(baseline, accept)
        attempt.commit(evidence)
    return attempt


def roll_out(
    run: Run,
    options: Options,
    accept: Collection[str],
    confirm_removal: ConfirmRemoval,
) -> None:
    _check_accepted(accept)
    with fleet_of(planned_units(run.selection), run) as fleet, Recovery() as recovery:
        fleet.require_services()
        plans = _plan_all(fleet, options, recovery.settle)
        if not fleet.has_problems:
            _confirm_removals(fleet, confirm_removal)
        if not fleet.has_problems:
            fleet.each(_leave_alone, [plan.unit for plan in plans if not plan.reason])
        if not fleet.has_problems:
            changing = [plan for plan in plans if plan.reason]
            run_waves(fleet, changing, partial(transact, accept=accept), revert=True)


def plan(run: Run, options: Options) -> None:
    with fleet_of(planned_units(run.selection), run) as fleet:
        fleet.require_services()
        for planned in _plan_all(fleet, options, refuse_unsettled):
            run.conclude(planned.unit.names, "would-change" if planned.reason else "unchanged")


def plan_image(run: Run, options: Options, image: str) -> None:
    """Compose each play against a candidate image, as if it had never been patched."""
    planner = Planner(options)

    def compose(unit: Unit) -> None:
        unit.begin("plan", f"reading image {image}")
        routes = planner.compose(unit, unit.recipe)
        unit.each(lambda link: planner.describe(link, routes[link.name]))
        for link in unit.links:
            link.report.before = link.report.release = link.report.running = None
            link.report.reason = f"on image {image}"
        run.conclude(unit.names, "would-change")

    with fleet_of([_on_image(unit, image) for unit in planned_units(run.selection)], run) as fleet:
        fleet.each(compose, after=[Unit.connect])


def _on_image(assignment: Assignment, image: str) -> Assignment:
    try:
        service = CommandSettings(kind="command", image=image, mod_dir="/nonexistent")
    except ValueError as error:
        raise BadInput(f"--image: {error}") from None
    ranks = (
        replace(rank, launch=replace(rank.launch, service=service)) for rank in assignment.ranks
    )
    return replace(assignment, ranks=tuple(ranks))


def _plan_all(fleet: Fleet, options: Options, settle: Callable[[Unit], None]) -> list[Plan]:
    planner = Planner(options)
    return fleet.each(lambda unit: planner.plan(unit, unit.recipe), after=[Unit.connect, settle])


def _check_accepted(accept: Collection[str]) -> None:
    for name in accept:
        if name not in ACCEPTABLE:
            hint = suggestion(name, ACCEPTABLE) or f"It takes {', '.join(ACCEPTABLE)}."
            raise BadInput(f"--accept can't let {name!r} through", hint)


def _confirm_removals(fleet: Fleet, confirm: ConfirmRemoval) -> None:
    removals = {link.name: link.report.removes for link in fleet.links if link.report.removes}
    if not removals or confirm(removals):
        return
    for host, names in removals.items():
        message = f"the playbook no longer lists {', '.join(names)}, which the host has"
        fleet.run.blame(host, "plan", Refused(message, "Pass --yes to remove what is not listed."))
    fleet.run.conclude([*removals], "refused")


def _leave_alone(unit: Unit) -> None:
    unit.each(lambda link: link.call(Host.provision))
    if unit.play.checks.any_on and not UnitServer(unit).answers():
        unit.warn("it runs, but /health does not answer; if it is not loading, pass --restart")
    unit.run.conclude(unit.names, "unchanged")
