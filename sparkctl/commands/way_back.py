"""Where a plain `rollback` takes each unit: one step back, but not past a run that ended early.

Ctrl-C, `halt` or a dead controller leave a play's units on two releases. A step back for all would
keep them apart, and restart those that the run never reached.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sparkctl.agent.state import STOCK, Change, State
from sparkctl.deploy.recovery import Recovered
from sparkctl.deploy.unit import Unit

_GOING_BACK = ("rollback", "revert")


@dataclass(frozen=True)
class _Position:
    unit: Unit
    latest: Change
    age: tuple[bool, float]
    """A pending change is the newest of all."""
    goal: str | None
    """The release that undoes `latest`, or that it was itself returning to."""


def previous_change(state: State) -> str | None:
    return state.committed.change.previous if state.committed else None


def is_spent(recovered: Recovered | None) -> bool:
    """Whether settling an abandoned change was all the step back that the user asked for."""
    return recovered is not None and recovered.finished == (recovered.change.action in _GOING_BACK)


def already_back(recoveries: Mapping[Unit, Recovered | None]) -> list[Unit]:
    """The units that have the release which the others of their play return to."""
    plays: dict[int, list[Unit]] = {}
    for unit in recoveries:
        plays.setdefault(id(unit.play), []).append(unit)
    return [unit for units in plays.values() for unit in _already_back(units, recoveries)]


def _already_back(units: Sequence[Unit], recoveries: Mapping[Unit, Recovered | None]) -> list[Unit]:
    positions = filter(None, (_position(unit, recoveries[unit]) for unit in units))
    newest = max(positions, key=lambda position: position.age, default=None)
    if newest is None or newest.latest.selection != newest.unit.run.selection_hash:
        return []
    was_cut_short = any(recoveries[unit] or _previous(unit) == newest.goal for unit in units)
    return [unit for unit in units if was_cut_short and _current(unit) == newest.goal]


def _position(unit: Unit, recovered: Recovered | None) -> _Position | None:
    committed = unit.head.survey.state.committed
    if recovered:
        goal = _current(unit) if is_spent(recovered) else _previous(unit)
        if recovered.change.action in _GOING_BACK:
            goal = recovered.change.release.id
        return _Position(unit, recovered.change, (True, 0), goal)
    if committed is None:
        return None
    goal = _current(unit) if committed.change.action in _GOING_BACK else _previous(unit)
    return _Position(unit, committed.change, (False, committed.committed_at), goal)


def _current(unit: Unit) -> str:
    return unit.head.survey.state.release.id


def _previous(unit: Unit) -> str | None:
    state = unit.head.survey.state
    if previous_change(state) == STOCK.id:
        return STOCK.id
    record = state.find(previous_change(state))
    return record.change.release.id if record else None
