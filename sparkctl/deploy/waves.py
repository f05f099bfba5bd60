"""Takes planned units through their deployments, wave by wave, and back again on a failure."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

from sparkctl.agent.host import Host
from sparkctl.agent.messages import FileChange
from sparkctl.agent.state import STOCK, Release
from sparkctl.agent.survey import Survey
from sparkctl.deploy.deployment import Deployment
from sparkctl.deploy.fleet import Fleet
from sparkctl.deploy.link import Link
from sparkctl.deploy.parallel import each
from sparkctl.deploy.planning import Plan
from sparkctl.deploy.recovery import conclude_stuck
from sparkctl.deploy.unit import Unit, stored_evidence
from sparkctl.errors import SparkctlError
from sparkctl.release.drift import Drift
from sparkctl.release.transition import Transition, way_back

Deploy = Callable[[Deployment, Plan], None]


def run_waves(fleet: Fleet, plans: Sequence[Plan], action: str, deploy: Deploy) -> list[Unit]:
    """Stop after the first wave with a failure. Returns the units that have committed.

    Each host first notes that this run means to change it. If the run ends before that, the note
    tells a later `rollback` which hosts it has to take back. The hosts of a play with nothing to
    do keep such a note until the run is complete.
    """
    run, turn = fleet.run, action if action in ("rollout", "rollback") else ""
    before = {link.name: link.survey for link in fleet.links if link.is_open}
    fleet.hold([plan.unit for plan in plans], turn)
    busy = {id(plan.unit.play) for plan in plans}
    idle = [it for unit in fleet.units if id(unit.play) not in busy for it in unit.links]
    idle = idle if busy and turn == "rollout" else []
    _tell(idle, lambda link: link.call_once(Host.note_turn, turn))
    waves: list[list[Deployment]] = []

    def take(plan: Plan) -> Deployment:
        deployment = Deployment(plan.unit, action)
        deploy(deployment, plan)
        return deployment

    with run.deferring_signals():
        for wave in _waves(plans):
            if fleet.failed or run.interrupted:
                break
            waves.append(each(wave, take, run.forks))
            fleet.failed.update(done.unit for done in waves[-1] if done.error)
        landed = [[done for done in wave if done.phase == "committed"] for wave in waves]
        committed = [done.unit for wave in landed for done in wave]
        # A failed after_commit is no fault of the release, and a revert would only run it again.
        failed = fleet.failed - {*committed}
        if action == "rollout" and any(unit.play.on_failure == "rollback" for unit in failed):
            for wave_done in reversed(landed):
                if not run.interrupted:
                    reverted = each(wave_done, lambda done: _revert(done, before), run.forks)
                    committed = [unit for unit in committed if unit not in reverted]
        if turn and not committed:  # so no host is ahead of another
            links = [*idle, *(link for plan in plans for link in plan.unit.links)]
            forget_turns([it for it in links if before[it.name].awaited_turn != turn])
        elif not (fleet.failed or run.interrupted):
            forget_turns(idle)
    return committed


def forget_turns(links: Sequence[Link]) -> None:
    _tell(links, lambda link: link.call_once(Host.forget_turn))


def _tell(links: Sequence[Link], call: Callable[[Link], None]) -> None:
    """A host that is lost fails no run for the sake of a note."""

    def tell(link: Link) -> None:
        with suppress(SparkctlError):
            call(link)

    if links:
        each(links, tell, links[0].run.forks)


def _waves(plans: Sequence[Plan]) -> Iterator[Sequence[Plan]]:
    for _, same_play in groupby(plans, lambda plan: id(plan.unit.play)):
        of_play = list(same_play)
        yield from of_play[0].unit.play.waves(of_play)


def _revert(forward: Deployment, before: dict[str, Survey]) -> Unit | None:
    """A committed release leaves as it came, so that a failure here has an undo too."""
    unit = forward.unit
    unit.begin("revert", "returning to the former release")
    try:
        unit.each(Link.regain)
        if not all(_is_still_on(link, forward.change_id) for link in unit.links):
            raise SparkctlError("another run has changed it since, so it was left as it is")
        evidence = stored_evidence(unit.head, before[unit.head.name].state.committed)
    except SparkctlError as error:
        conclude_stuck(unit, error)
        return None
    hosts = {name: _reversed(way, before[name]) for name, way in forward.plan.hosts.items()}
    deployment, earned = Deployment(unit, "revert", cancellable=False), unit.head.report.checks
    try:
        deployment.build(Plan(unit, hosts))
        deployment.withdraw()
        deployment.switch(start=forward.was_running)
        if forward.was_serving:
            deployment.await_health()
        deployment.commit(evidence)
        if before[unit.head.name].state.stopped:
            unit.each(lambda link: link.call(Host.set_stopped, True))
    except Exception as error:
        deployment.restore(error)
        if deployment.phase == "restored":
            unit.conclude("needs-attention")  # it has the release that the others have not
        return None
    finally:
        unit.head.report.checks = earned
    if forward.was_serving and forward.plan.no_way_back:
        cause = f"the server runs again, but not as before: {forward.plan.no_way_back[0]}"
        conclude_stuck(unit, SparkctlError(cause))
    elif forward.was_running:
        deployment.rejoin("rolled-back")
    else:
        unit.conclude("rolled-back")
    return unit


def _is_still_on(link: Link, change: str) -> bool:
    state = link.survey.state
    return not state.pending and bool(state.committed and state.committed.change.id == change)


def _reversed(way: Transition, before: Survey) -> Transition:
    def back(moves: Sequence[FileChange]) -> tuple[FileChange, ...]:
        return tuple(FileChange(move.path, move.new, move.old) for move in moves)

    old = Drift.of(before, launch=before.state.release.launch)
    release = _as_found(old.repaired() if way.repairs else old, before.state.release)
    previous = way_back(before, release)
    if way.install.site.key == before.site.key:
        return Transition(release, old, back(way.moves), previous)
    return Transition(release, old, back(way.vacated), previous, vacated=back(way.moves))


def _as_found(drift: Drift, release: Release) -> Release:
    """What was left of the committed release."""
    if not (drift.upgraded or drift.paths("reset")):
        return release
    left = tuple(move for move in release.files if move.path not in drift.paths("reset"))
    partial = Release(f"{release.id}-partial", left) if left else STOCK
    return replace(partial, launch=release.launch)
