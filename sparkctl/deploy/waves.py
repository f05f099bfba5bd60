"""Takes planned units through their transactions, wave by wave, and back again on a failure."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from sparkctl.agent.messages import FileChange
from sparkctl.deploy.deployment import Attempt
from sparkctl.deploy.fleet import Fleet
from sparkctl.deploy.history import stored_evidence
from sparkctl.deploy.link import Link
from sparkctl.deploy.parallel import each
from sparkctl.deploy.planning import Plan
from sparkctl.deploy.undo import conclude_stuck
from sparkctl.errors import SparkctlError
from sparkctl.release.drift import Footprint
from sparkctl.release.route import Route

Transact = Callable[[Plan], Attempt]


@dataclass(frozen=True)
class _Landed:
    attempt: Attempt
    before: dict[str, Footprint]


def run_waves(fleet: Fleet, plans: Sequence[Plan], transact: Transact, *, revert: bool) -> None:
    """Stop after the first wave with a failure. With `revert`, heed its play's `on_failure`."""
    run = fleet.run
    fleet.hold([plan.unit for plan in plans])
    landed: list[list[_Landed]] = []

    def take(plan: Plan) -> _Landed:
        before = {link.name: Footprint(link.survey) for link in plan.unit.links}
        attempt = transact(plan)
        if attempt.committed and not plan.unit.has_problems:
            run.conclude(plan.unit.names, "committed")
        return _Landed(attempt, before)

    with run.deferring_signals():
        for wave in _waves(plans):
            if fleet.has_problems or run.report.interrupted:
                break
            landed.append([done for done in each(wave, take, run.forks) if done.attempt.committed])
        # A failed after_commit is no fault of the release, and a revert would only run it again.
        sound = {done.attempt.unit for wave_done in landed for done in wave_done}
        failed = [unit for unit in fleet.units if unit.has_problems and unit not in sound]
        if revert and any(unit.play.on_failure == "rollback" for unit in failed):
            for wave_done in reversed(landed):
                if not run.report.interrupted:
                    each(wave_done, _revert, run.forks)


def _waves(plans: Sequence[Plan]) -> Iterator[Sequence[Plan]]:
    for _, same_play in groupby(plans, lambda plan: id(plan.unit.play)):
        of_play = list(same_play)
        yield from of_play[0].unit.play.waves(of_play)


def _revert(landed: _Landed) -> None:
    """A committed release leaves as it came, so that a failure here has an undo too."""
    forward = landed.attempt
    unit = forward.unit
    unit.begin("revert", "returning to the former release")
    try:
        unit.each(Link.regain)
        if not all(_is_still_on(link, forward.id) for link in unit.links):
            raise SparkctlError("another run has changed it since, so it was left as it is")
        evidence = stored_evidence(unit.head, landed.before[unit.head.name].survey.state.committed)
    except SparkctlError as error:
        conclude_stuck(unit, error)
        return
    routes = {
        name: _reversed(route, landed.before[name]) for name, route in forward.plan.routes.items()
    }
    earned = list(unit.head.report.checks)
    problems = sum(len(link.report.problems) for link in unit.links)
    with Attempt(Plan(unit, routes), "revert", cancellable=False) as attempt:
        attempt.stage()
        attempt.stop()
        attempt.swap()
        if forward.was_running:
            attempt.start(wait=forward.served)
        attempt.commit(evidence)
    unit.head.report.checks = earned
    if attempt.committed and problems == sum(len(link.report.problems) for link in unit.links):
        unit.run.conclude(unit.names, "rolled-back")
    elif known := [link.name for link in unit.links if link.report.outcome != "unknown"]:
        unit.run.conclude(known, "needs-attention")


def _is_still_on(link: Link, change: str) -> bool:
    state = link.survey.state
    return not state.pending and bool(state.committed and state.committed.change.id == change)


def _reversed(route: Route, before: Footprint) -> Route:
    release = before.as_found()
    moves = tuple(FileChange(move.path, move.new, move.old) for move in route.moves)
    return Route(release, moves, before.way_back_from(release))
