"""One unit's transaction. Leaving the `with` block without a commit undoes it."""

import secrets
import zlib
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from types import TracebackType
from typing import TYPE_CHECKING

from sparkctl import checks
from sparkctl.agent.host import Host
from sparkctl.agent.state import Change
from sparkctl.checks import Verdict
from sparkctl.deploy.link import Link
from sparkctl.deploy.planning import Plan, refuse_foreign
from sparkctl.deploy.results import Outcome
from sparkctl.deploy.run import Cancelled
from sparkctl.deploy.server import UnitServer
from sparkctl.deploy.undo import await_return, conclude_stuck, follow_rank_0, rejoin, undo
from sparkctl.deploy.unit import underlying
from sparkctl.errors import SparkctlError
from sparkctl.release.drift import of_another_release, unserved
from sparkctl.text import counted

if TYPE_CHECKING:
    from sparkctl.checks import Evidence

_LOG_LINES = 400
_deflated = lru_cache(maxsize=256)(lambda content: zlib.compress(content, 1))  # once for a fleet


class CheckFailed(SparkctlError):
    @classmethod
    def of(cls, *verdicts: Verdict) -> "CheckFailed":
        message = "\n".join(f"{verdict.check}: {verdict.summary}" for verdict in verdicts)
        return cls(message, next(filter(None, (verdict.hint for verdict in verdicts)), ""))


class Attempt:
    def __init__(self, plan: Plan, action: str, *, cancellable: bool = True) -> None:
        self.plan, self.unit, self.action = plan, plan.unit, action
        self.id = secrets.token_hex(6)
        self.server = UnitServer(self.unit, cancellable=cancellable)
        self.was_running = False
        self.served = False
        """Whether it answered before, and so must again after an undo."""
        self.committed = False
        self._cancellable = cancellable
        self._former_starts: dict[str, str | None] = {}
        self._staged = self._disturbed = self._stopped = self._started = False

    def __enter__(self) -> "Attempt":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> bool:
        if error is not None and not isinstance(error, Exception):
            return False  # a second Ctrl-C leaves the rest to the guards
        if error is not None:
            self._explain(error)
        if not self.committed:
            self._undo(planned=error is None)
        elif error is not None:
            self.unit.run.conclude(self.unit.names, "needs-attention")
        return isinstance(error, SparkctlError)

    def measure_baseline(self, accept: Collection[str]) -> "Evidence | None":
        if not (self.unit.head.survey.service.running and self.unit.play.checks.any_on):
            return None
        self._begin("baseline", "measuring the baseline")
        return checks.measure_baseline(self.server, self.unit.play.checks, accept=accept)

    def stage(self) -> None:
        self._begin("stage", "staging")
        statuses = self.server.status()
        self.unit.each(lambda link: refuse_foreign(statuses[link.name]))
        self._former_starts = {host: status.start_id for host, status in statuses.items()}
        self.was_running = any(status.running for status in statuses.values())
        checked = self.unit.play.checks.any_on
        self.served = self.was_running and (not checked or self.server.answers())
        self._staged = True
        self.unit.each(self._stage)

    def stop(self) -> None:
        play = self.unit.play
        if play.before_stop:
            self._begin("before_stop", "running before_stop")
            self._disturbed = True
            self.unit.run_hooks(play.before_stop, self.plan.release)
        if play.drain and self.served:
            self._begin("drain", "draining")
            if left := checks.drain(self.server, play.drain):
                self.unit.warn(f"stopping with {counted(left, 'request')} still in flight")
        self._begin("stop", "stopping")
        self._disturbed = self._stopped = True
        self.unit.stop()

    def swap(self) -> None:
        self._begin("swap", "swapping files")
        self.unit.each(lambda link: link.call(Host.swap, self.id))

    def start(self, *, wait: bool = True) -> None:
        """Returns once the new process has finished a request, on the release's files."""
        self._begin("start", "starting")
        self._started = True
        self.unit.start()
        config = self.unit.play.checks
        if wait and config.any_on:
            verdict = checks.await_health(self.server, config, replaces=self._former_starts)
            self.unit.record(verdict)
            if verdict.blocking:
                raise CheckFailed.of(verdict)
            self.unit.each(self._require_served)

    def check(self, baseline: "Evidence | None", accept: Collection[str]) -> "Evidence | None":
        config, expected = self.unit.play.checks, self.plan.expectations
        if not config.any_on:
            return None
        self._begin("check", "checking")
        self.unit.head.report.baseline = list(baseline.verdicts) if baseline else []
        judgement = checks.judge(
            self.server, config, expected, baseline, accept=accept, on_verdict=self.unit.record
        )
        if not judgement.passed:
            raise CheckFailed.of(*(each for each in judgement.verdicts if each.blocking))
        return judgement.evidence.model_copy(update={"verdicts": (*self.unit.head.report.checks,)})

    def commit(self, evidence: "Evidence | None") -> None:
        self._begin("commit", "committing")
        try:
            self._commit(evidence.model_dump_json().encode() if evidence else None)
        except SparkctlError as error:
            if not self._landed():
                raise
            self.unit.warn(f"committed, after an error: {error.message}")
        self.committed = True
        for link in self.unit.links:
            link.report.release, link.report.running = self.plan.release, self._started
        if self._started and self.unit.play.after_commit:
            self.unit.begin("after_commit", "running after_commit")
            self.unit.run_hooks(self.unit.play.after_commit, self.plan.release)

    def _begin(self, step: str, text: str) -> None:
        if self._cancellable:
            self.unit.run.raise_if_cancelled()
        self.unit.begin(step, text)

    def _stage(self, link: Link) -> None:
        route, survey = self.plan.routes[link.name], link.survey
        change = Change(
            id=self.id,
            action=self.action,
            by=self.unit.run.report.by,
            identity=survey.install.identity,
            release=route.release,
            moves=route.moves,
            previous=route.previous,
            was_running=self.was_running,
            cluster=link.target.cluster,
            selection=self.unit.run.selection_hash,
        )
        contents = [*map(_deflated, route.contents.values())]
        copies = link.call(Host.stage, change, survey.state.sequence, contents, route.kept)
        link.needs_unbroken_lease = True
        if route.kept:
            link.run.warn([link.name], f"copies of the files changed by hand are in {copies}")

    def _require_served(self, link: Link) -> None:
        files = self.plan.routes[link.name].release.files
        served = link.call(Host.served_hashes, [move.path for move in files])
        if others := of_another_release(files, served):
            message = f"the server started with another release's {', '.join(others)}"
            raise CheckFailed(message, link.survey.served_hint)
        if missing := unserved(files, served):
            message = f"the server started without the release's {', '.join(missing)}"
            raise CheckFailed(message, link.survey.served_hint)

    def _commit(self, evidence: bytes | None) -> None:
        """Rank 0's commit is the decision, so the others promise first to follow it."""
        unit, workers = self.unit, self.unit.links[1:]
        unit.each(lambda link: link.call(Host.prepare, self.id, evidence), workers)
        for link in unit.links:
            link.needs_unbroken_lease = False  # from here on, each host's record tells
        for ranks in ([unit.head], workers):
            unit.each(lambda link: link.call(Host.commit, self.id, evidence), ranks)

    def _landed(self) -> bool:
        with suppress(SparkctlError):
            follow_rank_0(self.unit)
            return self.unit.head.survey.state.find(self.id) is not None
        return False

    def _explain(self, error: Exception) -> None:
        unit = self.unit
        if isinstance(error, SparkctlError) and isinstance(underlying(error), Cancelled):
            if self._disturbed:
                unit.warn(f"giving up the change: {error.message}")
            return
        if self.action == "rollout" and unit.play.on_failure == "rollback" and not self.committed:
            unit.run.cancel(f"{unit.head.name} failed")
        if isinstance(error, SparkctlError):
            unit.blame(error)
        if self._started and not self.committed:
            unit.each(self._save_log)

    def _save_log(self, link: Link) -> None:
        """Now, since the undo may discard the container that has it."""
        link.needs_unbroken_lease = False
        with suppress(SparkctlError):
            link.report.log = [*map(link.run.redact, link.call(Host.log_tail, _LOG_LINES))]

    def _undo(self, *, planned: bool) -> None:
        """A trial ends with an undo too, and that is no failure."""
        unit = self.unit
        try:
            if self._staged:
                self._restore("restoring the release" if planned else "rolling back")
        except SparkctlError as error:
            conclude_stuck(unit, error)
        else:
            stopped_short: Outcome = "refused" if unit.has_problems else "untouched"
            undone: Outcome = "unchanged" if planned else "rolled-back"
            unit.run.conclude(unit.names, undone if self._disturbed else stopped_short)

    def _restore(self, text: str) -> None:
        unit = self.unit
        unit.begin("undo", text)
        undone = undo(unit)
        if unit.head.survey.state.find(self.id):
            raise SparkctlError("the release was committed after all", "Run the command again.")
        if self._stopped and self.served:
            await_return(unit)
        if self._disturbed and self.served:
            rejoin(unit)
        unit.each(Link.look)
        if undone.conflicts:
            raise undone.conflicts[0]
