"""Asks every host the same question. One that fails does not hide the answers of the others."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic_core import to_jsonable_python

from sparkctl.deploy.fleet import fleet_of
from sparkctl.deploy.link import Link
from sparkctl.deploy.parallel import each
from sparkctl.deploy.run import Run
from sparkctl.errors import Exit, SparkctlError
from sparkctl.project.selection import served_units

T = TypeVar("T")


@dataclass(frozen=True)
class Failure:
    error: str
    hint: str


@dataclass(frozen=True)
class Answers(Generic[T]):
    hosts: dict[str, T | Failure]
    met_a_bug: bool = False

    @property
    def found(self) -> dict[str, T]:
        return {host: each for host, each in self.hosts.items() if not isinstance(each, Failure)}

    @property
    def complete(self) -> bool:
        return len(self.found) == len(self.hosts)

    @property
    def exit_code(self) -> Exit:
        if self.met_a_bug:
            return Exit.BUG
        return Exit.OK if self.complete else Exit.REFUSED

    def to_json(self) -> dict[str, Any]:
        return {"hosts": to_jsonable_python(self.hosts)}


def ask_hosts(run: Run, ask: Callable[[Link], T]) -> Answers[T]:
    exit_codes: set[Exit] = set()

    def visit(link: Link) -> tuple[str, T | Failure]:
        try:
            link.open()
            return link.name, ask(link)
        except SparkctlError as error:
            exit_codes.add(error.exit_code)
            return link.name, Failure(run.redact(error.message), run.redact(error.hint))
        finally:
            link.close()

    with fleet_of(served_units(run.selection, whole=False), run) as fleet:
        hosts = dict(each(fleet.links, visit, run.forks))
    return Answers(hosts, met_a_bug=Exit.BUG in exit_codes)
