"""A unit that starts one release after another, commits none, and ends on its own again."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from sparkctl import checks
from sparkctl.agent.errors import AgentError
from sparkctl.checks import ChecksConfig, Verdict
from sparkctl.checks.verdict import failed
from sparkctl.deploy.deployment import CheckFailed, Deployment
from sparkctl.deploy.parallel import each
from sparkctl.deploy.planning import Options, Plan, Planner
from sparkctl.deploy.run import Cancelled, Run
from sparkctl.deploy.server import UnitServer, running_server
from sparkctl.deploy.unit import Unit, stored_evidence, underlying
from sparkctl.errors import Refused, SparkctlError
from sparkctl.project.selection import Assignment
from sparkctl.release.spec import Spec
from sparkctl.release.suspects import Suspect
from sparkctl.text import counted, duration
from sparkctl.transport.client import HostError

R = TypeVar("R")
PLANNING = Options(restart=True)
"""So that a release is examined as for a restart even if the unit has it."""


class Bench:
    def __init__(self, unit: Unit, planner: Planner, committed: Spec) -> None:
        """Refuses a unit that could not take any release, so later refusals are the release's."""
        self.unit, self.config, self.committed = unit, unit.play.checks, committed
        self.starts = 0
        """The last restore is one too."""
        self._planner = planner
        self._deployment = Deployment(unit, unit.run.report.command)
        self.error: Exception | None = None
        self._is_loaded = self._is_closed = False
        if not (unit.head.survey.service.running and running_server(unit).answers()):
            raise Refused(
                "its server does not answer, so there is nothing to compare with",
                "`sparkctl start` starts it.",
            )
        self.reference = planner.plan(unit, committed)

    @property
    def server(self) -> UnitServer:
        return self._deployment.server

    @property
    def conditions(self) -> tuple[object, ...]:
        """All that a measurement here depends on, besides the candidate."""
        survey, workload = self.unit.head.survey, self.unit.workload
        commit = survey.state.committed and survey.state.committed.change.id
        probes = self.config.model_dump_json(), workload and workload.digest
        return self.unit.names, commit, survey.install.identity, *probes

    def plan(self, spec: Spec) -> Plan | Refused:
        """A plan stays good for the whole run, since each candidate is taken out again."""
        self.unit.run.raise_if_cancelled()
        self._unload()
        try:
            return self._planner.plan(self.unit, spec)
        except SparkctlError as error:
            if not _is_refusal(error):
                raise
            return Refused(self.unit.run.redact(error.message), error.hint)

    def withdraw(self, first: Plan) -> None:
        """Take the unit out of service, with its server still running. `first` is started next."""
        self._deployment.build(first)
        self._deployment.withdraw()

    @property
    def is_withdrawn(self) -> bool:
        return self._deployment.phase != "planned"

    def start(self, plan: Plan) -> Verdict:
        """Returns the verdict on its health. It raises only what is no fault of the release."""
        deployment = self._deployment
        if self.starts:
            self._unload()
            deployment.build(plan)
        self.unit.run.raise_if_cancelled()
        self.starts, self._is_loaded = self.starts + 1, True
        try:
            deployment.switch()
            health = deployment.await_health()
        except SparkctlError as error:
            if not (isinstance(underlying(error), CheckFailed) or self._could_not_start(error)):
                raise
            told = error.verdicts if isinstance(error, CheckFailed) else ()
            health = told[0] if told else failed("health", error.message)
        assert health, "`with_checks` has turned them on"
        return health.redacted(self.unit.run.redact)

    def explain(self, failure: Verdict) -> list[Suspect]:
        """Keeps the log of the candidate that was started last, too."""
        return self._deployment.investigate(CheckFailed.of(failure))

    def close(self, before_rejoin: Callable[[UnitServer, Verdict], None] | None = None) -> None:
        """Restore the committed release. `before_rejoin` gets it before any client does."""
        if self._is_closed:
            return
        self._is_closed, late = True, list[Exception]()

        def last_look(health: Verdict) -> None:
            try:
                if before_rejoin:
                    before_rejoin(running_server(self.unit), health)
            except Exception as error:  # the unit must go back into service all the same
                late.append(error)

        self.starts += bool(self.starts)
        for link in self.unit.links:  # they were the last candidate's, and are not the host's
            link.report.checks, link.report.suspects = [], []
        self._deployment.restore(self.error, before_rejoin=last_look)
        if late and not isinstance(underlying(late[0]), Cancelled):
            if not isinstance(late[0], SparkctlError):
                raise late[0]
            self.unit.record_error(late[0])

    def attempt(self, work: Callable[[], R]) -> R:
        """An error is this unit's, and ends the run on the others."""
        try:
            return work()
        except Exception as error:
            self.error = self.error or error
            self.unit.run.cancel(f"{self.unit.head.name} failed")
            raise

    def announce(self, what: str, restarts: int, probed: float = 1) -> None:
        """Say how long that takes here, if each start gets that share of all the probes."""
        head = self.unit.head
        text = f"{head.name}: {what} {counted(restarts, 'restart')}, the last restore included"
        stored = stored_evidence(head, head.survey.state.committed) or checks.Evidence()
        if load := next(filter(None, map(load_seconds, stored.verdicts)), None):
            probing = sum(each.seconds for each in stored.efforts.values()) or self.config.budget
            total = restarts * (load + probed * probing) + probing
            text += f"; roughly {duration(total)}, since its server last loaded in {duration(load)}"
        else:
            text += "; it has no load time on record"
        self.unit.run.emit((), "note", text)

    def _unload(self) -> None:
        if self._is_loaded:
            self._deployment.unload()
            self._is_loaded = False

    def _could_not_start(self, error: SparkctlError) -> bool:
        return self.unit.step == "start" and _is_refusal(error)


@contextmanager
def restoring(run: Run, benches: Sequence[Bench]) -> Iterator[None]:
    """However the block ends, each unit is restored. A first Ctrl-C ends it."""
    with run.deferring_signals():
        try:
            yield
        except Exception as error:
            if not any(bench.error for bench in benches):
                benches[0].error = error
            for bench in benches:
                bench.error = bench.error or Cancelled(str(error))
            each(benches, Bench.close)
            if not isinstance(error, SparkctlError):
                raise
        else:
            each(benches, Bench.close)


def like_units(units: Sequence[Unit], most: int, at_once: int | None) -> list[Unit]:
    """The first unit and others like it, as many as may be out of service together."""

    def kind(unit: Unit) -> object:
        survey = unit.head.survey
        return unit.play, len(unit.links), survey.state.release.id, survey.install.vllm_version

    first = units[0]
    alike = [unit for unit in units if kind(unit) == kind(first)]
    for unit in units:
        if unit not in alike:
            unit.warn(f"left out, since its play or its release is not that of {first.head.name}")
    return alike[: min(most, at_once or len(next(first.play.waves(alike))))]


def with_checks(units: Sequence[Assignment], **settings: object) -> list[Assignment]:
    """Without any check there would be nothing to go by, so a play with none gets the usual."""

    def checked(unit: Assignment) -> Assignment:
        config = unit.play.checks if unit.play.checks.any_on else ChecksConfig()
        config = config.model_copy(update=settings)
        return replace(unit, play=unit.play.model_copy(update={"checks": config}))

    return [*map(checked, units)]


def load_seconds(health: Verdict) -> float | None:
    return health.numbers.get("ready_seconds")


def _is_refusal(error: SparkctlError) -> bool:
    """Not a lost link, a lost lease or a fault of the host's disk."""
    cause = underlying(error)
    if isinstance(cause, HostError):
        return cause.kind == AgentError.__name__
    return type(cause) is Refused
