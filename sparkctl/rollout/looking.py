"""Asks every host the same question. One that fails does not hide the answers of the others."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic_core import to_jsonable_python

from sparkctl.errors import SparkctlError
from sparkctl.rollout.fleet import fleet_of
from sparkctl.rollout.link import Link
from sparkctl.rollout.parallel import each
from sparkctl.rollout.project import served_units
from sparkctl.rollout.run import Run

T = TypeVar("T")


@dataclass(frozen=True)
class Failure:
    error: str
    hint: str


@dataclass(frozen=True)
class Answers(Generic[T]):
    hosts: dict[str, T | Failure]

    @property
    def found(self) -> dict[str, T]:
        return {host: each for host, each in self.hosts.items() if not isinstance(each, Failure)}

    @property
    def complete(self) -> bool:
        return len(self.found) == len(self.hosts)

    def to_json(self) -> dict[str, Any]:
        return {"hosts": to_jsonable_python(self.hosts)}


def ask_hosts(run: Run, ask: Callable[[Link], T]) -> Answers[T]:
    def visit(link: Link) -> tuple[str, T | Failure]:
        try:
            link.open()
            return link.name, ask(link)
        except SparkctlError as error:
            return link.name, Failure(run.redact(error.message), run.redact(error.hint))
        finally:
            link.close()

    with fleet_of(served_units(run.selection, whole=False), run) as fleet:
        return Answers(dict(each(fleet.links, visit, run.forks)))
