"""Runs the checks that follow `health`, before a release and after it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sparkctl.checks import commands, logs, output, prefix_cache, thresholds, watch
from sparkctl.checks.answers import wrong_answers
from sparkctl.checks.client import Client, connect
from sparkctl.checks.comparisons import Comparison, Result, comparisons
from sparkctl.checks.config import CHECK_NAMES, ChecksConfig
from sparkctl.checks.evidence import Evidence
from sparkctl.checks.expectation import Expectation
from sparkctl.checks.failures import ProbeFailed
from sparkctl.checks.server import Server
from sparkctl.checks.verdict import Verdict, failed, skipped

_COMPARED = ("prefix_cache", "output", "performance")


@dataclass(frozen=True)
class Judgement:
    verdicts: tuple[Verdict, ...]
    evidence: Evidence

    @property
    def passed(self) -> bool:
        return not any(verdict.blocking for verdict in self.verdicts)


def measure_baseline(server: Server, config: ChecksConfig) -> Evidence | None:
    """None when the server is down or frozen, or no check would compare with it."""
    if not any(map(config.runs, (*_COMPARED, "metrics"))):
        return None
    try:
        run = _Run(connect(server, config.health.request_timeout), config, None)
    except ProbeFailed:
        return None
    verdicts: list[Verdict] = []
    # If the server breaks down on the way, what was measured until then still counts.
    with suppress(ProbeFailed):
        for verdict in run.baseline_verdicts():
            verdicts.append(verdict)
    return run.evidence.model_copy(update={"verdicts": tuple(verdicts)})


def judge(
    server: Server,
    config: ChecksConfig,
    expectations: Sequence[Expectation],
    baseline: Evidence | None,
    *,
    accept: Collection[str] = (),
    on_verdict: Callable[[Verdict], None] = lambda _: None,
) -> Judgement:
    """Run every check, even after one has failed: finding the next would cost two more loads.

    A `health` verdict is among them only if the server broke down meanwhile.
    """
    if not any(map(config.runs, CHECK_NAMES)):
        return Judgement((), Evidence())
    verdicts: list[Verdict] = []

    def report(verdict: Verdict) -> None:
        if verdict.blocking and verdict.check in accept and verdict.check in CHECK_NAMES:
            verdict = verdict.excused("accepted")
        verdicts.append(verdict)
        on_verdict(verdict)

    watched = watch.WatchedServer(server)
    watched.fault()  # the first look, which the later ones are held to
    run = None
    try:
        run = _Run(connect(watched, config.health.request_timeout), config, baseline)
        for verdict in run.verdicts(expectations):
            report(verdict)
        run.require_life()
        breakdown = watched.fault()
    except ProbeFailed as failure:
        breakdown = watched.explain(failure)
    if breakdown:
        report(breakdown)
    evidence = run.evidence if run else Evidence()
    return Judgement(tuple(verdicts), evidence.model_copy(update={"verdicts": tuple(verdicts)}))


class _Run:
    """One pass over a live server. `ProbeFailed` escapes it only when that server is dead."""

    def __init__(self, client: Client, config: ChecksConfig, baseline: Evidence | None) -> None:
        self.client = client
        self.config = config
        self.evidence = Evidence(model=client.model.root or client.model.id, task=client.task)
        self.baseline = baseline if baseline and baseline.compares_with(self.evidence) else None

    def baseline_verdicts(self) -> Iterator[Verdict]:
        first_metrics = self.client.metrics() if self.config.runs("metrics") else None
        for comparison in comparisons(self.client, self.config):
            self.client.server.progress(f"measuring the baseline: {comparison.check}")
            result = self._compare(comparison)
            if result.error and result.error.status == 0:
                return
            yield result.verdict
        if first_metrics:
            yield thresholds.run(self.client, self.config, first_metrics, None)

    def verdicts(self, expectations: Sequence[Expectation]) -> Iterator[Verdict]:
        client, config, server = self.client, self.config, self.client.server
        if self.baseline and self.baseline.task != client.task:
            yield failed(watch.CHECK, f"the server no longer does its task, {self.baseline.task}")
            return
        first_metrics = client.metrics() if config.runs("metrics") else None
        unexercised = logs.exercise(client, expectations) if config.runs("logs") else None
        if unexercised:
            yield unexercised
            self.require_life()
        yield from self._compared()
        if first_metrics:
            yield thresholds.run(client, config, first_metrics, self.baseline)
        if config.runs("commands"):
            yield commands.run(server, config.commands)
        # Last, so that whatever any of the requests provoked is in the log.
        if config.runs("logs") and not unexercised:
            server.progress("searching the log")
            yield logs.judge(expectations, logs.search(server, config.logs, expectations))

    def require_life(self) -> None:
        connect(self.client.server, self.client.timeout)

    def _compare(self, comparison: Comparison[Any]) -> Result:
        result = comparison.run(self.client, self.baseline, self.config.attempts)
        self.evidence = self.evidence.model_copy(update={comparison.field: result.sample})
        return result

    def _compared(self) -> Iterator[Verdict]:
        suited = {each.check: each for each in comparisons(self.client, self.config)}
        for check in filter(self.config.runs, _COMPARED):
            self.client.server.progress(f"checking {check}")
            result = self._compare(suited[check]) if check in suited else self._unsuited(check)
            if check == output.CHECK and not result.verdict.blocking:
                yield self._with_own_prompts(result.verdict)
            else:
                yield result.verdict
            if result.error:
                self.require_life()

    def _unsuited(self, check: str) -> Result:
        reason = "it does not apply to this kind of model"
        if check == prefix_cache.CHECK:
            return Result(prefix_cache.unmeasured(self.config.prefix_cache, reason))
        return Result(skipped(check, reason))

    def _with_own_prompts(self, verdict: Verdict) -> Verdict:
        problems = wrong_answers(self.client, self.config.output.prompts)
        if not problems:
            return verdict
        return failed(output.CHECK, "; ".join(problems)).showing({**verdict.numbers}, *verdict.rows)
