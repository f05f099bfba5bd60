"""What `logs` needs to know of a patch set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Expectation:
    """What an applied patch set should leave in the log."""

    patchset: str
    exercise: Sequence[Mapping[str, object]] = ()
    confirm: Sequence[str] = ()
    forbid: Sequence[str] = ()
