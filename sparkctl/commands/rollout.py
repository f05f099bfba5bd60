"""`plan` and `rollout`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from sparkctl.agent.host import Host
from sparkctl.agent.settings import CommandSettings, ManagedSettings
from sparkctl.checks import ACCEPTABLE
from sparkctl.deploy.deployment import Deployment
from sparkctl.deploy.fleet import Fleet, fleet_of
from sparkctl.deploy.link import ONE_INSTALL_EACH, Link
from sparkctl.deploy.planning import Options, Plan, Planner
from sparkctl.deploy.recovery import Recovery, refuse_unsettled, rejoin_if_owed
from sparkctl.deploy.run import Run
from sparkctl.deploy.server import running_server
from sparkctl.deploy.unit import Unit
from sparkctl.deploy.waves import run_waves
from sparkctl.documents import suggestion
from sparkctl.errors import BadInput, Refused
from sparkctl.project.selection import Assignment, planned_units, plays_of, served_units
from sparkctl.release.patches import Patches
from sparkctl.release.spec import Spec
from sparkctl.release.transition import Transition

ConfirmRemoval = Callable[[Mapping[str, Sequence[str]]], bool]
"""Is given, by host, the patch sets that would go."""


def deploy(deployment: Deployment, plan: Plan, accept: Collection[str]) -> None:
    """One unit's rollout."""
    try:
        deployment.build(plan)  # the old server still serves
        deployment.withdraw()
        baseline = deployment.measure_baseline(accept)
        deployment.switch()
        deployment.await_health()
        deployment.commit(deployment.check(baseline, accept))
    except Exception as error:
        deployment.restore(error)
    else:
        _tell_address(plan)
        deployment.rejoin()


def roll_out(
    run: Run, options: Options, accept: Collection[str], confirm_removal: ConfirmRemoval
) -> None:
    _check_accepted(accept)
    recovery, committed = Recovery(), list[Unit]()
    with fleet_of(planned_units(run.selection), run) as fleet:
        plans = _plan_all(fleet, options, recovery)
        if not fleet.failed:
            _confirm_removals(fleet, plans, confirm_removal)
        if not fleet.failed:
            unchanged = {plan.unit: plan for plan in plans if not plan.reason}
            fleet.each(lambda unit: _leave_running(unchanged[unit]), [*unchanged])
        if not fleet.failed:
            changing = [plan for plan in plans if plan.reason]
            committed = run_waves(fleet, changing, "rollout", partial(deploy, accept=accept))
        recovery.conclude(committed)


def plan_fleet(run: Run, options: Options) -> None:
    with fleet_of(planned_units(run.selection), run) as fleet:
        for planned in _plan_all(fleet, replace(options, dry_run=True), refuse_unsettled):
            if planned.unit not in fleet.failed:
                planned.unit.conclude("would-change" if planned.reason else "unchanged")


def plan_image(run: Run, options: Options, image: str) -> None:
    """Compose each play against a candidate image, as if it had never been patched."""
    planner = Planner(replace(options, dry_run=True))

    def compose(unit: Unit) -> None:
        assert unit.spec
        unit.begin("plan", f"reading image {image}")
        planner.describe(unit, planner.compose(unit, unit.spec), unit.spec.patches)
        for link in unit.links:
            link.report.before = link.report.release = link.report.running = None
            link.report.reason, link.report.removes = f"on image {image}", []
            link.report.changes, link.report.differences = [], {}
        unit.conclude("would-change")

    plays_of(run.selection)  # a playbook is needed, and a way to serve is not
    units = served_units(run.selection, whole=True)
    with fleet_of([_on_image(unit, image, run.selection.project) for unit in units], run) as fleet:
        fleet.each(compose, first=[Unit.connect])


def _on_image(assignment: Assignment, image: str, project: Path) -> Assignment:
    """With a state folder that no host has, so that nothing it has committed plays a part."""
    try:
        service = CommandSettings(kind="command", image=image, mod_dir="/nonexistent")
    except ValueError as error:
        raise BadInput(f"--image: {error}") from None
    launches = {
        rank.name: replace(rank.launch, service=service, state_dir="/nonexistent")
        for rank in assignment.ranks
    }
    return replace(assignment, spec=Spec(Patches.of(assignment.play, project), launches))


def _plan_all(fleet: Fleet, options: Options, settle: Callable[[Unit], None]) -> list[Plan]:
    planner = Planner(options)

    def plan_unit(unit: Unit) -> Plan:
        assert unit.spec
        return planner.plan(unit, unit.spec)

    if any(link.wanted.runtime and link.wanted.runtime.image for link in fleet.links):
        fleet.each(settle, first=[Unit.connect])  # Any host may be the one that has the image.
        planner.images.add_hosts(fleet.links)
        plans = fleet.each(plan_unit)
    else:
        plans = fleet.each(plan_unit, first=[Unit.connect, settle])
    _refuse_shared_installs(fleet, plans)
    return plans


def _refuse_shared_installs(fleet: Fleet, plans: Sequence[Plan]) -> None:
    """Each host knows only those that have committed a release with the same state_dir."""
    first: dict[str, tuple[Link, Transition]] = {}
    for planned in plans:
        for link in planned.unit.links if planned.hosts else ():
            way = planned.hosts[link.name]
            other, its_way = first.setdefault(way.install.site.inode or link.name, (link, way))
            is_patched = way.release.files or its_way.release.files
            is_listed_twice = other.survey.folder == link.survey.folder
            if other is not link and (is_patched or is_listed_twice):
                message = f"{other.name} and {link.name} are served from one install"
                fleet.fail(planned.unit, Refused(message, ONE_INSTALL_EACH))


def _check_accepted(accept: Collection[str]) -> None:
    for name in accept:
        if name not in ACCEPTABLE:
            hint = suggestion(name, ACCEPTABLE) or f"It takes {', '.join(ACCEPTABLE)}."
            raise BadInput(f"--accept can't let {name!r} through", hint)


def _confirm_removals(fleet: Fleet, plans: Sequence[Plan], confirm: ConfirmRemoval) -> None:
    removing = [plan for plan in plans if plan.removes]
    if removing and not confirm({host: it.removes for it in removing for host in it.unit.names}):
        for plan in removing:
            message = f"the playbook no longer lists {', '.join(plan.removes)}, which the host has"
            fleet.fail(plan.unit, Refused(message, "Pass --yes to remove what is not listed."))


def _leave_running(plan: Plan) -> None:
    unit = plan.unit
    unit.each_warning(lambda link: link.call(Host.provision, plan.hosts[link.name].release.launch))
    if unit.play.checks.any_on and not running_server(unit).answers():
        unit.warn("it runs, but /health does not answer; if it is not loading, pass --restart")
    rejoin_if_owed(unit)
    unit.conclude("unchanged")


def _tell_address(plan: Plan) -> None:
    launch, head = plan.release.launch, plan.unit.head
    is_first = not isinstance(head.survey.state.release.launch.service, ManagedSettings)
    on_loopback = launch.args.get("host", ("",))[-1] in ("127.0.0.1", "localhost", "::1")
    if isinstance(launch.service, ManagedSettings) and is_first and on_loopback:
        text = (
            f"it listens on {launch.url}, for this machine only. To open it to others, add "
            "`host: 0.0.0.0` and an `api-key` to the play's args"
        )
        plan.unit.run.warn([head.name], text)
