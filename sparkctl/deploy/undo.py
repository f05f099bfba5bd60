"""Ends a unit's pending change: after a failed check, a Ctrl-C, or another controller's death."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from sparkctl.agent.host import Host
from sparkctl.checks import await_health
from sparkctl.deploy.link import Link
from sparkctl.deploy.server import UnitServer
from sparkctl.deploy.unit import RankError, Unit
from sparkctl.errors import SparkctlError
from sparkctl.transport.pipe import Unreachable

R = TypeVar("R")


@dataclass(frozen=True)
class Undone:
    restarted: bool = False
    conflicts: tuple[RankError, ...] = ()
    """Files that could not be put back."""


class NotStarted(RankError):
    """The files are back. The change stays pending, so that the guard tries the start again."""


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

    def close(self) -> None:
        self.each(lambda link: link.call(Host.close))

    def require_all(self) -> None:
        if self._lost:
            raise self._lost[0]


def follow_rank_0(unit: Unit) -> None:
    """Commit on the other ranks what rank 0 has committed."""
    ranks = _Ranks(unit)
    _follow_rank_0(ranks)
    ranks.require_all()


def undo(unit: Unit) -> Undone:
    """Leave no change pending, or raise. It does not wait for the model."""
    ranks = _Ranks(unit)
    _follow_rank_0(ranks)
    pending = filter(None, (link.survey.state.pending for link in ranks.links))
    was_running = any(each.change.was_running for each in pending)
    if any(ranks.each(lambda link: link.call(Host.abort)).values()):
        return _restore(ranks, was_running)
    ranks.close()
    ranks.require_all()
    return Undone()


def await_return(unit: Unit) -> None:
    """Wait until the restored server serves."""
    unit.begin("undo", "waiting for the restored server")
    server = UnitServer(unit, cancellable=False)
    verdict = await_health(server, unit.play.checks, replaces={})
    if verdict.blocking:
        if any(status.restarts for status in server.status().values()):
            unit.stop()  # a restart loop can take the whole machine down
        raise SparkctlError(
            f"the former release did not come back: {verdict.summary}", verdict.hint
        )


def rejoin(unit: Unit) -> None:
    """Let the former release take traffic again."""
    unit.run_hooks(unit.play.after_commit, unit.head.survey.state.release.id)


def conclude_stuck(unit: Unit, error: SparkctlError) -> None:
    """Say exactly where each rank stands, now that a person has to take over."""
    unit.blame(error)
    for link in unit.links:
        try:
            link.look()
        except SparkctlError as cause:
            link.report.release = link.report.running = None
            lost = isinstance(cause, Unreachable)
            unit.run.conclude([link.name], "unknown" if lost else "needs-attention")
        else:
            unit.run.conclude([link.name], "needs-attention")


def _follow_rank_0(ranks: _Ranks) -> None:
    head = ranks.unit.head
    ranks.each(Link.regain)
    if head not in ranks.links:  # it may have committed, so the prepared must hold still
        ranks.links = [link for link in ranks.links if link.survey.phase != "prepared"]
        return

    def follow(link: Link) -> None:
        pending = link.survey.state.pending
        if pending and head.survey.state.find(pending.change.id):
            link.call(Host.commit, pending.change.id, None)
            link.look()

    ranks.each(follow)


def _restore(ranks: _Ranks, was_running: bool) -> Undone:
    try:
        ranks.each(lambda link: link.call(Host.stop))
    except SparkctlError:
        # A server that can't be stopped may never have been, and then no file was swapped.
        with suppress(SparkctlError):
            ranks.close()
            ranks.require_all()
            return Undone(restarted=was_running)
        raise
    left = ranks.each(lambda link: link.call(Host.restore))
    ranks.require_all()
    if was_running:
        _start(ranks.unit)
    ranks.close()
    ranks.require_all()
    conflicts = [RankError(host, SparkctlError(text)) for host in left for text in left[host]]
    return Undone(was_running, tuple(conflicts))


def _start(unit: Unit) -> None:
    try:
        unit.start()
    except RankError as failure:
        raise NotStarted(failure.host, failure.error) from failure
