"""Ends a unit's pending change: after a failed check, a Ctrl-C, or another controller's death.

Each host undoes its own part. What takes a controller is the order among the ranks.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from sparkctl.agent.host import Host
from sparkctl.agent.state import Change
from sparkctl.checks import Verdict, await_health
from sparkctl.deploy.link import Link
from sparkctl.deploy.server import UnitServer, running_server
from sparkctl.deploy.unit import RankError, Unit
from sparkctl.errors import Refused, SparkctlError
from sparkctl.transport.pipe import Unreachable

R = TypeVar("R")


class Stuck(SparkctlError):
    """The unit is neither as it was nor as it should be, so a person has to take over."""

    def __init__(self, cause: SparkctlError) -> None:
        super().__init__(cause.message, cause.hint)
        self.cause = cause


class NotStarted(RankError):
    """The files are back. The change stays pending, so that the guard tries the start again."""


@dataclass(frozen=True)
class Recovered:
    change: Change
    finished: bool
    """Rank 0 had committed it. Otherwise it was undone."""
    troubles: Sequence[SparkctlError]
    """Why the unit is not as it was before the change."""


class _Ranks:
    """Those that can still be reached. Losing one must not keep the others from their undo."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.links = list(unit.links)
        self._lost: list[RankError] = []

    def each(self, work: Callable[[Link], R]) -> dict[str, R]:
        results = {}

        def on_rank(link: Link) -> None:
            try:
                results[link.name] = work(link)
            except Unreachable as error:
                self._lost.append(RankError(link.name, error))
                self.links.remove(link)

        self.unit.each(on_rank, list(self.links))
        return results

    def follow_rank_0(self) -> None:
        """Commit on the other ranks what rank 0 has committed."""
        head = self.unit.head
        self.each(Link.regain)
        if head not in self.links:  # it may have committed, so the prepared must hold still
            self.links = [link for link in self.links if link.survey.phase != "prepared"]
            return

        def follow(link: Link) -> None:
            pending = link.survey.state.pending
            if pending and head.survey.state.find(pending.change.id):
                link.call(Host.commit, pending.change.id, None)
                link.look()

        self.each(follow)

    def require_all(self) -> None:
        if self._lost:
            raise self._lost[0]


def follow_rank_0(unit: Unit) -> None:
    ranks = _Ranks(unit)
    ranks.follow_rank_0()
    ranks.require_all()


def undo(unit: Unit) -> tuple[bool, list[RankError]]:
    """Leave no change pending, or raise. It does not wait for the model.

    Returns whether the server was started again, and the files that could not be put back.
    """
    ranks = _Ranks(unit)
    ranks.follow_rank_0()
    surveys = [link.survey for link in ranks.links]
    was_running = any(it.state.pending and it.state.pending.change.was_running for it in surveys)
    has_died = was_running and not all(survey.service.running for survey in surveys)
    is_touched = has_died or any(survey.phase not in (None, "staged") for survey in surveys)
    left = ranks.each(lambda link: link.call(Host.undo, is_touched and len(unit.links) > 1))
    if not is_touched:
        ranks.each(lambda link: link.call(Host.resume, False))
    ranks.require_all()
    if is_touched:
        try:
            unit.in_start_order(lambda link: link.call(Host.resume, was_running))
        except RankError as failure:
            raise NotStarted(failure.host, failure.error) from failure
    conflicts = [RankError(host, SparkctlError(text)) for host in left for text in left[host]]
    return is_touched and was_running, conflicts


def stop_restart_loop(unit: Unit, server: UnitServer) -> None:
    """After a start that failed, since such a loop can hang the machine."""
    if any(status.restarts for status in server.status().values()):
        unit.each(lambda link: link.call(Host.stop))


def await_return(unit: Unit, server: UnitServer) -> Verdict:
    """Wait until the restored server serves."""
    unit.begin("undo", "waiting for the restored server")
    verdict = await_health(server, unit.play.checks, replaces={})
    if verdict.blocking:
        stop_restart_loop(unit, server)
        message = f"the former release did not come back: {verdict.summary}"
        raise SparkctlError(message, verdict.hint)
    return verdict


def rejoin_if_owed(unit: Unit) -> None:
    """For a unit that this run does not restart."""
    if any(link.survey.owes_rejoin for link in unit.links):
        try:
            if not running_server(unit).answers():
                raise SparkctlError("it is still out of service, since after_commit has yet to run")
            unit.hold()
            unit.begin("after_commit", "running the after_commit that an earlier run left")
            unit.rejoin_balancer()
        except SparkctlError as error:
            raise Stuck(error) from error


def conclude_stuck(unit: Unit, error: SparkctlError) -> None:
    """Say exactly where each rank stands."""
    unit.record_error(error)
    for link in unit.links:
        try:
            link.look()
        except SparkctlError as cause:
            link.report.release = link.report.running = None
            lost = isinstance(cause, Unreachable)
            unit.run.conclude([link.name], "unknown" if lost else "needs-attention")
        else:
            unit.run.conclude([link.name], "needs-attention")


# What another run has left, or is still doing


def unsettled(link: Link) -> str:
    """Describes a pending change that may have touched the files or the server."""
    pending = link.survey.state.pending
    if pending is None or link.survey.phase == "staged":
        return ""
    change = pending.change
    return (
        f"a change to release {change.release.id} by {change.by} is pending ({link.survey.phase})"
    )


def refuse_unsettled(unit: Unit) -> None:
    """For commands that change nothing, and so can't recover."""
    unit.each(_refuse_busy)
    for link in unit.links:
        if pending := unsettled(link):
            hint = "Its controller is gone. `sparkctl rollout` or `sparkctl rollback` settles it."
            raise Stuck(RankError(link.name, Refused(pending, hint)))


def recover(unit: Unit) -> Recovered | None:
    """Returns None unless a change had gone far enough to touch the files or the server."""
    unit.each(_refuse_busy)
    pending = {link: each.change for link in unit.links if (each := link.survey.state.pending)}
    if not pending:
        return None
    found = {link: told for link in pending if (told := unsettled(link))}
    unit.hold()
    unit.begin("recover", "settling an abandoned change")
    try:
        troubles = _undo_abandoned(unit)
        unit.each(Link.look)
    except SparkctlError as error:
        raise Stuck(error) from error
    for link in unit.links:
        link.report.before = link.report.release
    if not found:
        return None
    witness = next(iter(found))
    finished = unit.head.survey.state.find(pending[witness].id) is not None
    unit.warn(f"{found[witness]}, with no controller: {'finished' if finished else 'undid'} it")
    for trouble in troubles:
        hosts = [trouble.host] if isinstance(trouble, RankError) else unit.names
        unit.run.warn(hosts, trouble.message)
    return Recovered(pending[witness], finished, troubles)


class Recovery:
    """Recovers units as a step of a command. One that went badly needs a person, or a commit."""

    def __init__(self) -> None:
        self.results: dict[Unit, Recovered | None] = {}

    def __call__(self, unit: Unit) -> None:
        self.results[unit] = recover(unit)

    def conclude(self, committed: Sequence[Unit] = ()) -> None:
        for unit, recovered in self.results.items():
            if recovered and recovered.troubles and unit not in committed:
                conclude_stuck(unit, recovered.troubles[0])


def _refuse_busy(link: Link) -> None:
    if link.survey.holder:
        raise Refused(f"busy: {link.survey.holder}", "Wait for that run to end.")


def _undo_abandoned(unit: Unit) -> Sequence[SparkctlError]:
    """A former release that does not serve is no reason to stop: the next may be the cure."""
    try:
        restarted, conflicts = undo(unit)
    except NotStarted as error:
        unit.each(lambda link: link.call(Host.resume, False))
        return [SparkctlError(f"the former release can't be started: {error.message}")]
    try:
        if restarted:
            await_return(unit, running_server(unit, cancellable=False))
            unit.rejoin_balancer()
    except SparkctlError as error:
        return [error, *conflicts]
    return conflicts
