"""`verify`: files against the playbook, the process against the files, then the checks."""

from sparkctl import checks
from sparkctl.checks import Verdict
from sparkctl.checks.verdict import failed, passed
from sparkctl.deploy.deployment import CheckFailed
from sparkctl.deploy.fleet import fleet_of
from sparkctl.deploy.history import stored_evidence
from sparkctl.deploy.link import Link
from sparkctl.deploy.planning import Options, Planner
from sparkctl.deploy.recovery import refuse_unsettled
from sparkctl.deploy.run import Run
from sparkctl.deploy.server import UnitServer
from sparkctl.deploy.unit import Unit
from sparkctl.project.selection import planned_units
from sparkctl.release.drift import Footprint
from sparkctl.release.route import Route
from sparkctl.text import counted

_ROLL_OUT = "`sparkctl rollout` puts that right."


def verify_fleet(run: Run) -> None:
    planner = Planner(Options())
    with fleet_of(planned_units(run.selection), run) as fleet:
        fleet.require_services()
        fleet.each(lambda unit: _verify(unit, planner), after=[Unit.connect, refuse_unsettled])


def _verify(unit: Unit, planner: Planner) -> None:
    unit.begin("verify", "comparing files")
    routes = planner.compose(unit, unit.recipe)
    for link in unit.links:
        planner.describe(link, routes[link.name])
        unit.record(_files(link, routes[link.name]), link)
        unit.record(_process(link), link)
    if all(link.survey.service.running and not link.survey.service.foreign for link in unit.links):
        has_release = not any(route.moves for route in routes.values())
        _run_checks(unit, routes[unit.head.name] if has_release else None)
    for link in unit.links:
        if blocking := [verdict for verdict in link.report.checks if verdict.blocking]:
            unit.run.blame(link.name, "verify", CheckFailed.of(*blocking))
    unit.run.conclude(unit.names, "failed" if unit.has_problems else "verified")


def _files(link: Link, route: Route) -> Verdict:
    has, wanted = link.survey.state.release, route.release
    if flaw := Footprint(link.survey).flaw():
        hint = "`sparkctl plan` shows the difference." if route.hand_edits else _ROLL_OUT
        return failed("files", flaw, hint)
    if route.moves:
        paths = ", ".join(move.path for move in route.moves)
        summary = f"it has release {has.id}, and the playbook's is {wanted.id}: {paths}"
        return failed("files", summary, _ROLL_OUT)
    if not wanted.files:
        return passed("files", "stock, as the playbook says")
    return passed("files", f"release {wanted.id}, intact ({counted(len(wanted.files), 'file')})")


def _process(link: Link) -> Verdict:
    service = link.survey.service
    if service.foreign:
        return failed("process", f"another server holds the port: {service.foreign}")
    if not service.running:
        why = f" ({service.detail})" if service.detail else ""
        return failed("process", f"the server is down{why}", _ROLL_OUT)
    if stale := Footprint(link.survey).staleness():
        return failed("process", stale, link.survey.served_hint or _ROLL_OUT)
    return passed("process", "it runs on the files that are there")


def _run_checks(unit: Unit, served: Route | None) -> None:
    server, config, head = UnitServer(unit), unit.play.checks, unit.head
    unit.begin("check", "checking")
    checks.preflight(server, config)
    health = checks.await_health(server, config, replaces=None)
    unit.record(health)
    if health.blocking:
        return
    record = None if Footprint(head.survey).upgraded else head.survey.state.committed
    expected = unit.recipe.expectations(served.release) if served else []
    baseline = stored_evidence(head, record)
    head.report.baseline = list(baseline.verdicts) if baseline else []
    checks.verify(server, config, expected, baseline, on_verdict=unit.record)
