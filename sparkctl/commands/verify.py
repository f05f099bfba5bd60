"""`verify`: the host against the playbook, the process against the files, then the checks."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from sparkctl import checks
from sparkctl.checks import Verdict
from sparkctl.checks.verdict import failed, passed
from sparkctl.commands.status import OWES_REJOIN
from sparkctl.deploy.deployment import CheckFailed
from sparkctl.deploy.fleet import fleet_of
from sparkctl.deploy.link import Link
from sparkctl.deploy.planning import Options, Plan, Planner
from sparkctl.deploy.recovery import refuse_unsettled
from sparkctl.deploy.run import Run
from sparkctl.deploy.server import running_server
from sparkctl.deploy.unit import Unit, stored_evidence
from sparkctl.project.selection import planned_units
from sparkctl.release.drift import Drift, staleness, was_checked
from sparkctl.release.transition import Transition
from sparkctl.text import counted

Depth = Literal["files", "light", "full"]
"""No request at all, a few short ones, or the whole proof."""

_ROLL_OUT = "`sparkctl rollout` puts that right."


def verify_fleet(run: Run, depth: Depth) -> None:
    verify = partial(_verify, planner=Planner(Options(dry_run=True)), depth=depth)
    with fleet_of(planned_units(run.selection), run) as fleet:
        fleet.each(verify, first=[Unit.connect, refuse_unsettled])


def _verify(unit: Unit, planner: Planner, depth: Depth) -> None:
    assert unit.spec
    unit.begin("verify", "comparing files")
    hosts = planner.compose(unit, unit.spec)
    plan = planner.describe(unit, hosts, unit.spec.patches) if hosts else Plan(unit, {})
    verdicts = {it.name: [_files(it, hosts.get(it.name)), _process(it)] for it in unit.links}
    for link in unit.links:
        link.report.reason, link.report.removes = "", []
        for verdict in verdicts[link.name]:
            unit.record(verdict, link)
    services = [link.survey.service for link in unit.links]
    if depth != "files" and all(each.running and not each.foreign for each in services):
        has_release = not any(files.blocking for files, _ in verdicts.values())
        expected = plan.expectations if has_release else []
        verdicts[unit.head.name] += _run_checks(unit, expected, full=depth == "full")
    blocking = {host: [it for it in found if it.blocking] for host, found in verdicts.items()}
    for host in filter(blocking.get, blocking):
        unit.run.record_error(host, "verify", CheckFailed.of(*blocking[host]))
    unit.conclude("failed" if any(blocking.values()) else "verified")


def _files(link: Link, way: Transition | None) -> Verdict:
    has = link.survey.state.release
    if drift := Drift.of(link.survey).describe():
        hint = "`sparkctl plan` shows the difference." if way and way.hand_edits else _ROLL_OUT
        return failed("files", drift, hint)
    if way is None:
        return failed("files", "the playbook's runtime has not been built here", _ROLL_OUT)
    wanted = way.release
    if way.moves:
        paths = ", ".join(move.path for move in way.moves)
        summary = f"it has release {has.id}, and the playbook's is {wanted.id}: {paths}"
        return failed("files", summary, _ROLL_OUT)
    if wanted.launch != has.launch:
        keys = ", ".join(link.report.changes) or "its launch"
        return failed("files", f"it was not started as the project now says: {keys}", _ROLL_OUT)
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
    if stale := staleness(link.survey):
        return failed("process", stale, link.survey.site.served_hint or _ROLL_OUT)
    if link.survey.owes_rejoin:
        return failed("process", OWES_REJOIN, _ROLL_OUT)
    return passed("process", "it runs on the files that are there")


def _run_checks(unit: Unit, expected: Sequence[checks.Expectation], *, full: bool) -> list[Verdict]:
    server, config, head = running_server(unit), unit.play.checks, unit.head
    unit.begin("check", "checking")
    checks.preflight(server, config)
    health = checks.await_health(server, config, replaces=None)
    unit.record(health)
    if health.blocking:
        return [health]
    record = None if Drift.of(head.survey).upgraded else head.survey.state.committed
    baseline = stored_evidence(head, record)
    head.report.baseline = list(baseline.verdicts) if baseline else []
    same_start = all(was_checked(link.survey) for link in unit.links)
    judgement = checks.verify(
        server,
        config,
        expected,
        baseline,
        full=full,
        workload=unit.workload,
        same_start=same_start,
        on_verdict=unit.record,
    )
    return [*judgement.verdicts]
