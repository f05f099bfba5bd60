"""Deals with what another attempt has left on a unit, or is still doing there."""

from sparkctl.agent.host import Host
from sparkctl.errors import Refused, SparkctlError
from sparkctl.rollout.link import Link
from sparkctl.rollout.undo import NotStarted, Undone, await_return, conclude_stuck, undo
from sparkctl.rollout.unit import Unit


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


def recover(unit: Unit) -> bool:
    """Returns whether a change had gone far enough to need undoing."""
    refuse_busy(unit)
    if not any(link.survey.state.pending for link in unit.links):
        return False
    found = next(filter(None, map(unsettled, unit.links)), "")
    committed = unit.head.survey.state.find
    decided = any(
        p and committed(p.change.id) for p in (k.survey.state.pending for k in unit.links)
    )
    unit.hold()
    unit.begin("recover", "settling an abandoned change")
    try:
        undone = _undo(unit)
        if undone.restarted:
            _await_return(unit)
        unit.each(Link.look)
    except SparkctlError as error:
        conclude_stuck(unit, error)
        return True
    if found:
        unit.warn(f"{found}, with no controller: {'finished' if decided else 'undid'} it")
    for conflict in undone.conflicts:
        unit.run.warn([conflict.host], conflict.message)
    for link in unit.links:
        link.report.before = link.report.release
    return bool(found) and not decided


# A former release that does not serve is no reason to stop: the next one may be the cure.


def _undo(unit: Unit) -> Undone:
    try:
        return undo(unit)
    except NotStarted as error:
        unit.each(lambda link: link.call(Host.close))
        unit.warn(f"the former release can't be started: {error.message}")
        return Undone()


def _await_return(unit: Unit) -> None:
    try:
        await_return(unit)
    except SparkctlError as error:
        unit.warn(error.message)
