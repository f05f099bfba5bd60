"""Deals with what another attempt has left on a unit, or is still doing there."""

from collections.abc import Sequence
from dataclasses import dataclass

from sparkctl.agent.host import Host
from sparkctl.agent.state import Change
from sparkctl.deploy.link import Link
from sparkctl.deploy.undo import NotStarted, await_return, conclude_stuck, rejoin, undo
from sparkctl.deploy.unit import RankError, Unit
from sparkctl.errors import Refused, SparkctlError


@dataclass(frozen=True)
class Recovered:
    change: Change
    finished: bool
    """Rank 0 had committed it. Otherwise it was undone."""
    troubles: Sequence[SparkctlError]
    """Why the unit is not as it was before the change."""


def refuse_busy(unit: Unit) -> None:
    def check(link: Link) -> None:
        if link.survey.holder:
            raise Refused(f"busy: {link.survey.holder}", "Wait for that run to end.")

    unit.each(check)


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
    refuse_busy(unit)
    for link in unit.links:
        if pending := unsettled(link):
            hint = "Its controller is gone. `sparkctl rollout` or `sparkctl rollback` settles it."
            unit.run.blame(link.name, unit.step, Refused(pending, hint))
    if unit.has_problems:
        unit.run.conclude(unit.names, "needs-attention")


class Recovery:
    """Settles abandoned changes. An undo that went badly needs a person, or a later commit."""

    def __init__(self) -> None:
        self.results: dict[Unit, Recovered | None] = {}

    def settle(self, unit: Unit) -> None:
        self.results[unit] = _recover(unit)

    def __enter__(self) -> "Recovery":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        for unit, recovered in () if kind else self.results.items():
            if recovered and recovered.troubles and unit.head.report.outcome != "committed":
                conclude_stuck(unit, recovered.troubles[0])


def _recover(unit: Unit) -> Recovered | None:
    """Returns None unless a change had gone far enough to touch the files or the server."""
    refuse_busy(unit)
    pending = {link: each.change for link in unit.links if (each := link.survey.state.pending)}
    if not pending:
        return None
    found = {link: told for link in pending if (told := unsettled(link))}
    unit.hold()
    unit.begin("recover", "settling an abandoned change")
    try:
        troubles = _undo(unit)
        unit.each(Link.look)
    except SparkctlError as error:
        conclude_stuck(unit, error)
        return None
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


def _undo(unit: Unit) -> Sequence[SparkctlError]:
    """A former release that does not serve is no reason to stop: the next may be the cure."""
    try:
        undone = undo(unit)
    except NotStarted as error:
        unit.each(lambda link: link.call(Host.close))
        return [SparkctlError(f"the former release can't be started: {error.message}")]
    try:
        if undone.restarted:
            await_return(unit)
            rejoin(unit)
    except SparkctlError as error:
        return [error, *undone.conflicts]
    return undone.conflicts
