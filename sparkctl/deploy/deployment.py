"""Takes one unit to another release, step by step, or back to the one that it had."""

import secrets
import zlib
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import lru_cache, partial
from typing import Literal

from sparkctl import checks
from sparkctl.agent.host import Host, Staged
from sparkctl.agent.state import Change
from sparkctl.checks import Evidence, Verdict
from sparkctl.deploy import recovery
from sparkctl.deploy.link import Link
from sparkctl.deploy.planning import Plan
from sparkctl.deploy.results import Outcome
from sparkctl.deploy.run import Cancelled
from sparkctl.deploy.server import UnitServer, running_server
from sparkctl.deploy.unit import Unit, stored_evidence, underlying
from sparkctl.errors import Refused, SparkctlError
from sparkctl.release.drift import Drift, wrongly_served
from sparkctl.release.suspects import Suspect, suspects_of
from sparkctl.text import counted

Phase = Literal[
    "planned",
    "built",  # the release is staged beside the old server
    "withdrawn",  # `before_stop` has run
    "stopped",
    "started",
    "committed",
    "restored",
    "stuck",  # the undo failed
]
_LOG_LINES = 400
_deflated = lru_cache(maxsize=256)(lambda content: zlib.compress(content, 1))  # once for a fleet


class CheckFailed(SparkctlError):
    verdicts: tuple[Verdict, ...] = ()

    @classmethod
    def of(cls, *verdicts: Verdict) -> "CheckFailed":
        message = "\n".join(f"{verdict.check}: {verdict.summary}" for verdict in verdicts)
        failure = cls(message, next(filter(None, (verdict.hint for verdict in verdicts)), ""))
        failure.verdicts = verdicts
        return failure


class Deployment:
    """Its steps raise. The caller ends it with `commit` and `rejoin`, or with `restore`."""

    plan: Plan
    """The latest that was built."""

    def __init__(self, unit: Unit, action: str, *, cancellable: bool = True) -> None:
        self.unit, self.action = unit, action
        self.phase: Phase = "planned"
        self.error: Exception | None = None
        """What went wrong with this unit. Being cancelled for another's sake is not that."""
        self.change_id = ""
        self.was_running = False
        self.was_serving = False
        """Whether it answered before, and so must again after an undo."""
        self._cancellable = cancellable
        self._before: dict[str, Staged] = {}
        self._version_before = b""

    @property
    def server(self) -> UnitServer:
        """The one that runs now."""
        if self.phase in ("started", "committed"):
            return UnitServer(self.unit, self.plan.release.launch, cancellable=self._cancellable)
        return running_server(self.unit, cancellable=self._cancellable)

    def build(self, plan: Plan) -> None:
        """Put the release beside the server that runs. From now on each host can undo it alone."""
        self._begin("stage", "staging")
        unit, self.plan, self.change_id = self.unit, plan, secrets.token_hex(6)
        if self.phase != "planned":  # after `unload`
            unit.each(self._stage)
            return
        self.phase = "built"
        # A rank that is down must be started by an undo too, if the others run.
        self.was_running = any(link.survey.service.running for link in unit.links[1:])
        self.was_running |= len(unit.links) > 1 and unit.head.survey.service.running
        self._before = unit.by_host(self._stage)
        self.was_running |= any(staged.status.running for staged in self._before.values())
        self.was_serving = self.was_running
        if self.was_running and unit.play.checks.any_on:
            server = self.server
            self.was_serving = server.answers()
            self._version_before = server.version() if self.was_serving else b""

    def withdraw(self) -> None:
        """Leave the balancer, and let the requests in flight end."""
        play = self.unit.play
        if play.before_stop:
            self._begin("before_stop", "running before_stop")
            self.phase = "withdrawn"
        if play.before_stop or play.after_commit:
            self.unit.leave_balancer(self.plan.release.id)
        if play.drain and self.was_serving:
            self._begin("drain", "draining")
            if left := checks.drain(self.server, play.drain):
                self.unit.warn(f"going on with {counted(left, 'request')} still in flight")

    def measure_baseline(self, accept: Collection[str]) -> Evidence | None:
        if not (self.was_serving and self.unit.play.checks.any_on):
            return None
        self._begin("baseline", "measuring the baseline")
        return checks.measure_baseline(
            self.server,
            self.unit.play.checks,
            self.unit.workload,
            accept=accept,
            changed=self.plan.changed,
        )

    def switch(self, *, start: bool = True) -> None:
        """Stop the old server on every rank, put the files in place, and start the new one."""
        self._begin("stop", "stopping")
        self.phase = "stopped"
        self.unit.each(lambda link: link.call(Host.switch, self.change_id))
        if start:
            self._begin("start", "starting")
            self.phase = "started"
            self.unit.start()

    def await_health(self, config: checks.ChecksConfig | None = None) -> Verdict | None:
        """Returns once the new process has finished a request, on the release's files."""
        config = config or self.unit.play.checks
        if not config.any_on:
            return None
        former = {host: staged.status.start_id for host, staged in self._before.items()}
        verdict = checks.await_health(self.server, config, replaces=former)
        self.unit.record(verdict)
        if verdict.blocking:
            raise CheckFailed.of(verdict)
        self.unit.each(self._require_served)
        return verdict

    def check(self, baseline: Evidence | None, accept: Collection[str]) -> Evidence | None:
        """What the baseline lacks is compared with what the old release showed at its commit."""
        unit, config, survey = self.unit, self.unit.play.checks, self.unit.head.survey
        if not config.any_on:
            return None
        self._begin("check", "checking")
        is_stored = baseline is None
        if not Drift.of(survey).upgraded:
            stored = stored_evidence(unit.head, survey.state.committed)
            baseline = checks.completed(baseline, stored) if baseline else stored
        unit.head.report.baseline = list(baseline.verdicts) if baseline else []
        judge = partial(
            checks.judge,
            config=config,
            expectations=self.plan.expectations,
            baseline=baseline,
            workload=unit.workload,
            accept=accept,
            on_verdict=unit.record,
            changed=self.plan.changed,
            stored=is_stored,
        )
        judgement = judge(self.server)
        if judgement.wants_second_start:
            self.restart("starting again, since a first start can be slow")
            self._begin("check", "timing the second start")
            judgement = judge(self.server, earlier=judgement)
        if not judgement.passed:
            raise CheckFailed.of(*(each for each in judgement.verdicts if each.blocking))
        return judgement.evidence.model_copy(update={"verdicts": (*unit.head.report.checks,)})

    def restart(self, why: str) -> None:
        """Start the pending release once more."""
        self._begin("start", why)
        self.unit.each(lambda link: link.call(Host.stop))
        self.unit.start()
        self.await_health()

    def commit(self, evidence: Evidence | None) -> None:
        self._begin("commit", "committing")
        is_running = self.phase == "started"
        try:
            self._commit(evidence.model_dump_json().encode() if evidence else None)
        except SparkctlError as error:
            if not self._has_landed():
                raise
            self.unit.warn(f"committed, after an error: {error.message}")
        self.phase = "committed"
        for link in self.unit.links:
            link.report.release, link.report.running = self.plan.release.id, is_running

    def rejoin(self, outcome: Outcome = "committed") -> None:
        """Let the committed release take traffic. If it can't, it stays all the same."""
        unit = self.unit
        try:
            if unit.play.after_commit or any(link.survey.owes_rejoin for link in unit.links):
                unit.begin("after_commit", "running after_commit")
                unit.rejoin_balancer()
        except SparkctlError as error:
            self.error, outcome = error, "needs-attention"
            unit.record_error(error)
        unit.conclude(outcome)

    def unload(self) -> None:
        """Stop a candidate and put the old files back, but start nothing: another is built next."""
        self.phase = "stopped"
        left = self.unit.each(lambda link: link.call(Host.undo, True))
        self.unit.each(Link.look)
        if problems := [text for texts in left for text in texts]:
            raise SparkctlError(problems[0])

    def restore(
        self,
        cause: Exception | None = None,
        before_rejoin: Callable[[Verdict], None] = lambda _: None,
    ) -> None:
        """Bring back what served before, and see that it is the same. A trial ends so too.

        A `cause` that is a bug is raised again afterwards. `before_rejoin` is given the verdict on
        the restarted server's health, while that is still out of service.
        """
        reached = self.phase
        if cause:
            self._record_failure(cause)
        try:
            if reached != "planned":
                self._undo("rolling back" if cause else "restoring the release", before_rejoin)
        except SparkctlError as error:
            self.phase, self.error = "stuck", self.error or error
            recovery.conclude_stuck(self.unit, error)
        else:
            self.phase = "restored"
            self.unit.conclude(self._outcome_of_undo(reached, cause))
        if cause and not isinstance(cause, SparkctlError):
            raise cause

    def investigate(self, failure: Exception) -> list[Suspect]:
        """Keep the new server's log, and name the changes that its failure points at."""
        self.unit.each(self._save_log)
        message = failure.message if isinstance(failure, SparkctlError) else ""
        verdicts = failure.verdicts if isinstance(failure, CheckFailed) else ()
        has_died = any(verdict.check == "health" for verdict in verdicts)
        logs = [link.report.log for link in self.unit.links] if has_died else [[]]
        found = (suspects_of(message, log, self.plan.changed, self.plan.patchsets) for log in logs)
        return next(filter(None, found), [])

    def _begin(self, step: str, text: str) -> None:
        if self._cancellable:
            self.unit.run.raise_if_cancelled()
        self.unit.begin(step, text)

    def _stage(self, link: Link) -> Staged:
        way, survey = self.plan.hosts[link.name], link.survey
        change = Change(
            id=self.change_id,
            action=self.action,
            by=self.unit.run.report.by,
            host=link.name,
            site=way.install.site.key,
            identity=way.install.site.install.identity,
            release=way.release,
            moves=way.moves,
            vacated=way.vacated,
            previous=way.previous,
            was_running=self.was_running,
            cluster=link.target.cluster,
        )
        contents = [*map(_deflated, way.contents.values())]
        staged = link.call(
            Host.stage, change, survey.state.sequence, contents, way.repairs, way.kept
        )
        link.needs_unbroken_lease = True
        for text in staged.warnings:
            link.run.warn([link.name], text)
        if way.kept:
            link.run.warn(
                [link.name], f"copies of the files changed by hand are in {staged.copies}"
            )
        return staged

    def _require_served(self, link: Link) -> None:
        files = self.plan.hosts[link.name].release.files
        served = link.call(Host.served_hashes, [move.path for move in files])
        if wrong := wrongly_served(files, served):
            hint = self.plan.hosts[link.name].install.site.served_hint
            raise CheckFailed(f"the server that started {wrong}", hint)

    def _commit(self, evidence: bytes | None) -> None:
        """Rank 0's commit is the decision, so the others promise first to follow it."""
        unit, workers = self.unit, self.unit.links[1:]
        unit.each(lambda link: link.call(Host.prepare, self.change_id, evidence), workers)
        for link in unit.links:
            link.needs_unbroken_lease = False  # from here on, each host's record tells
        for ranks in ([unit.head], workers):
            unit.each_warning(lambda link: link.call(Host.commit, self.change_id, evidence), ranks)

    def _has_landed(self) -> bool:
        with suppress(SparkctlError):
            recovery.follow_rank_0(self.unit)
            return self.unit.head.survey.state.find(self.change_id) is not None
        return False

    def _record_failure(self, cause: Exception) -> None:
        """With `on_failure: rollback`, that cancels the other units too."""
        unit = self.unit
        if isinstance(cancelled := underlying(cause), Cancelled):
            if self.phase not in ("planned", "built"):
                unit.warn(f"giving up the change: {cancelled.message}")
            return
        self.error = cause
        if self.action == "rollout" and unit.play.on_failure == "rollback":
            unit.run.cancel(f"{unit.head.name} failed")
        if isinstance(cause, SparkctlError):
            unit.record_error(cause)
        if self.phase == "started":
            unit.head.report.suspects = self.investigate(cause)

    def _save_log(self, link: Link) -> None:
        """Now, since the undo may discard the container that has it."""
        link.needs_unbroken_lease = False
        with suppress(SparkctlError):
            link.report.log = [*map(link.run.redact, link.call(Host.log_tail, _LOG_LINES))]

    def _undo(self, text: str, before_rejoin: Callable[[Verdict], None]) -> None:
        unit = self.unit
        unit.begin("undo", text)
        restarted, conflicts = recovery.undo(unit)
        if unit.head.survey.state.find(self.change_id):
            raise SparkctlError("the release was committed after all", "Run the command again.")
        was_down = restarted or self.phase in ("stopped", "started")  # a guard may have acted
        if self.was_serving:
            server = running_server(unit, cancellable=False)
            if was_down:
                before_rejoin(recovery.await_return(unit, server))
            if any(link.survey.owes_rejoin for link in unit.links):
                unit.rejoin_balancer()
        unit.each(Link.look)
        if conflicts:
            raise conflicts[0]
        if self.was_serving and was_down:
            self._require_as_before(server)
        elif was_down and self.plan.no_way_back:
            raise SparkctlError(f"what served before is not back: {self.plan.no_way_back[0]}")

    def _require_as_before(self, server: UnitServer) -> None:
        differing = list(self.plan.no_way_back)
        if self._version_before and server.version() != self._version_before:
            differing.append("it answers with another version")
        for host, now in self.unit.by_host(lambda link: link.call(Host.fingerprint)).items():
            before = self._before[host].fingerprint if host in self._before else {}
            differing += [
                f"{name} differs" for name in before if now.get(name, before[name]) != before[name]
            ]
        if differing:
            raise SparkctlError(f"the server runs again, but not as before: {differing[0]}")

    def _outcome_of_undo(self, reached: Phase, cause: Exception | None) -> Outcome:
        if cause is None:
            return "unchanged"
        is_refusal = type(underlying(cause)) is Refused
        if reached in ("planned", "built") or (reached == "withdrawn" and is_refusal):
            return "refused" if self.error else "untouched"
        return "rolled-back"
