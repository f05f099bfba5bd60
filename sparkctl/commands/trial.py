"""Adds a patch set to the committed release for a while. It is never committed."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from sparkctl.checks import ChecksConfig, Server
from sparkctl.deploy.deployment import Deployment
from sparkctl.deploy.fleet import fleet_of
from sparkctl.deploy.link import Link
from sparkctl.deploy.planning import Options, Plan, Planner
from sparkctl.deploy.recovery import Recovery
from sparkctl.deploy.run import Run
from sparkctl.deploy.server import running_server
from sparkctl.deploy.unit import Unit
from sparkctl.deploy.waves import run_waves
from sparkctl.errors import BadInput, Refused
from sparkctl.patching import PatchSet, Tree
from sparkctl.project.selection import Assignment, served_units
from sparkctl.release.drift import Drift
from sparkctl.release.patches import names_of
from sparkctl.release.spec import Spec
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
    planner, recovery = Planner(Options()), Recovery()
    results: dict[str, R] = {}

    def do_work(unit: Unit, server: Server) -> None:
        unit.begin(run.report.command, "probing")
        results[unit.head.name] = work(server)

    def work_in_place(unit: Unit) -> None:
        do_work(unit, running_server(unit))
        unit.conclude("unchanged")

    def deploy(deployment: Deployment, plan: Plan) -> None:
        checks = plan.unit.play.checks
        try:
            deployment.build(plan)
            deployment.withdraw()
            deployment.switch()
            deployment.await_health(checks if checks.any_on else ChecksConfig())
            do_work(plan.unit, deployment.server)
        except Exception as error:
            deployment.restore(error)
        else:
            deployment.restore()

    with fleet_of(_chosen_units(run), run) as fleet:
        plans = fleet.each(partial(_plan, planner, added, vet), first=[Unit.connect, recovery])
        if not fleet.failed:
            fleet.each(work_in_place, [each.unit for each in plans if not each.reason])
            run_waves(fleet, [each for each in plans if each.reason], run.report.command, deploy)
        recovery.conclude()
    return results


def committed_spec(unit: Unit, planner: Planner) -> Spec:
    """What the unit serves, as the hosts have stored it."""
    unit.step = "plan"
    unit.each(_require_intact)
    launches = {link.name: link.survey.state.release.launch for link in unit.links}
    return Spec(planner.patches_of(unit.head, unit.head.survey.state.release), launches)


def _chosen_units(run: Run) -> list[Assignment]:
    units = served_units(run.selection, whole=True)
    if run.selection.hosts is None and len(units) > 1:
        raise BadInput(
            f"{run.report.command} would restart {len(units)} servers",
            f"Choose with --hosts, such as `--hosts {units[0].ranks[0].name}` or `--hosts all`.",
        )
    return units


def _plan(planner: Planner, added: PatchSet, vet: Vet, unit: Unit) -> Plan:
    spec = committed_spec(unit, planner)
    if added.name not in names_of(unit.head.survey.state.release):
        vet(HostTree(unit.head))
    planned = planner.plan(unit, Spec(spec.patches.plus(added), spec.launches))
    if (outcome := unit.head.report.patchsets[added.name]).state == "not-applicable":
        raise Refused(f"{added.name} {outcome.detail}")
    return planned


def _require_intact(link: Link) -> None:
    link.require_release()
    if drift := Drift.of(link.survey).describe():
        raise Refused(drift, "Run `sparkctl rollout` first.")
