"""`stop` and `start`: an owner takes the GPU back for a while."""

from collections.abc import Callable

from sparkctl import checks
from sparkctl.agent.host import Host
from sparkctl.deploy import building
from sparkctl.deploy.deployment import CheckFailed
from sparkctl.deploy.fleet import fleet_of
from sparkctl.deploy.link import Link
from sparkctl.deploy.planning import refuse_other_server
from sparkctl.deploy.recovery import Recovery, Stuck, stop_restart_loop
from sparkctl.deploy.run import Run
from sparkctl.deploy.server import running_server
from sparkctl.deploy.unit import Unit
from sparkctl.errors import Refused, SparkctlError
from sparkctl.project.selection import served_units
from sparkctl.release.drift import Drift


def stop(run: Run, *, remove: bool) -> None:
    def stop_unit(unit: Unit) -> None:
        unit.each(refuse_other_server)
        play, is_up = unit.play, any(link.survey.service.running for link in unit.links)
        if is_up and (play.before_stop or play.after_commit):
            unit.begin("before_stop", "running before_stop")
            unit.leave_balancer(unit.head.survey.state.release.id)
        if is_up and play.drain:
            unit.begin("drain", "draining")
            checks.drain(running_server(unit), play.drain)
        unit.begin("stop", "stopping")
        unit.each_warning(lambda link: link.call(Host.set_stopped, True))
        unit.each(lambda link: link.call(Host.stop))
        if remove:
            unit.begin("remove", "removing the runtimes")
            unit.each(lambda link: link.call(Host.remove_runtimes))
        unit.each(Link.look)
        unit.conclude("stopped")

    _on_each(run, stop_unit)


def start(run: Run) -> None:
    _on_each(run, _start)


def _start(unit: Unit) -> None:
    unit.each(_require_startable)
    was_up = all(link.survey.service.running for link in unit.links)
    former = {link.name: link.survey.service.start_id for link in unit.links}
    unit.each_warning(lambda link: link.call(Host.set_stopped, False))
    try:
        if not was_up:
            unit.begin("start", "starting")
            unit.each(lambda link: link.call(Host.stop))  # a rank that is left can't be joined
            unit.start()
        server = running_server(unit)
        verdict = checks.await_health(server, unit.play.checks, replaces=None if was_up else former)
        unit.record(verdict)
        if verdict.blocking:
            if not was_up:
                stop_restart_loop(unit, server)
            raise CheckFailed.of(verdict)
        unit.rejoin_balancer()
    except SparkctlError as error:
        raise Stuck(error) from error
    unit.each(Link.look)
    unit.conclude("unchanged" if was_up else "started")


def _require_startable(link: Link) -> None:
    survey = link.survey
    if building.find_runtime(link, survey.state.release.launch) is None:
        raise Refused("its runtime has been removed", "`sparkctl rollout` builds it again.")
    if problem := survey.site.error or survey.site.unaccounted or Drift.of(survey).describe():
        raise Refused(
            f"it would not serve its release: {problem}", "`sparkctl rollout` puts that right."
        )


def _on_each(run: Run, work: Callable[[Unit], None]) -> None:
    def own(unit: Unit) -> None:
        unit.each(Link.require_release)

    with fleet_of(served_units(run.selection, whole=True), run) as fleet:
        fleet.each(work, first=[Unit.connect, own, Recovery(), Unit.hold])
