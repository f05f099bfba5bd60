"""Starts the hosts' vLLM servers as a rollout would: through the agent, over SSH."""

from sparkctl.checks import ChecksConfig, await_health
from sparkctl.deploy.fleet import fleet_of
from sparkctl.deploy.results import Event
from sparkctl.deploy.run import Run
from sparkctl.deploy.server import running_server
from sparkctl.deploy.unit import Unit
from sparkctl.errors import Refused
from sparkctl.project.selection import Selection, served_units
from sparkctl.sandbox.layout import SandboxPaths
from sparkctl.sandbox.steps import Progress


def ensure_servers(layout: SandboxPaths, progress: Progress) -> None:
    def show(event: Event) -> None:
        progress.detail(f"{', '.join(event.hosts)}: {event.text}")

    selection = Selection(
        project=layout.project, inventory=[str(layout.inventory)], hosts="sandbox"
    )
    run = Run("sandbox up", selection, show)
    with fleet_of(served_units(selection, whole=True), run) as fleet:
        fleet.each(Unit.connect)
        down = [
            unit
            for unit in fleet.units
            if unit not in fleet.failed and not unit.head.survey.service.running
        ]
        fleet.hold(down)
        fleet.each(_start, down)
    for name, host in run.report.hosts.items():
        for problem in host.problems:
            raise Refused(f"{name} did not come up: {problem.message}", problem.hint)


def _start(unit: Unit) -> None:
    former = {link.name: link.survey.service.start_id for link in unit.links}
    unit.begin("start", "starting")
    unit.start()
    server = running_server(unit)
    verdict = await_health(server, ChecksConfig(), replaces=former)
    if verdict.outcome == "fail":
        last_lines = server.log_tail(15)[unit.head.name]
        raise Refused(verdict.summary, "\n  ".join(["The end of its log:", *last_lines]))
