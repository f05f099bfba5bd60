"""The checks that compare with a baseline: how each takes its sample, and when it tries again."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from sparkctl.checks import embeddings, output, performance, prefix_cache
from sparkctl.checks.client import Client
from sparkctl.checks.config import ChecksConfig
from sparkctl.checks.evidence import Evidence, excused_if_undecided_before
from sparkctl.checks.failures import ProbeFailed
from sparkctl.checks.probes import embeddings as embeddings_probe
from sparkctl.checks.probes import output as output_probe
from sparkctl.checks.probes import performance as performance_probe
from sparkctl.checks.probes.prefix_cache import CacheSample
from sparkctl.checks.verdict import AS_BEFORE, Record, Verdict, failed, inconclusive, skipped

S = TypeVar("S", bound=Record)


@dataclass(frozen=True)
class Result:
    verdict: Verdict
    sample: Record | None = None
    error: ProbeFailed | None = None


@dataclass(frozen=True)
class Comparison(Generic[S]):
    check: str
    field: str
    """Where `Evidence` keeps the sample."""
    measure: Callable[[S | None, int], S]
    """Takes the baseline's sample and the number of earlier attempts."""
    judge: Callable[[S, S | None], Verdict]
    doubts: Callable[[S], bool] = lambda _: False
    """Whether a failure on this sample may be bad luck, so that it must be seen again."""
    has_floor: bool = False
    """The playbook demands a result, so that no sample is a failure whatever the baseline did."""

    def run(self, client: Client, baseline: Evidence | None, attempts: int) -> Result:
        before: S | None = getattr(baseline, self.field, None)
        for attempt in range(attempts):
            client.server.sleep(attempt / 4)
            try:
                sample = self.measure(before, attempt)
            except ProbeFailed as failure:
                result = Result(self._unanswered(failure, baseline), error=failure)
                again = failure.busy
            else:
                result = Result(self.judge(sample, before), sample)
                unlucky = result.verdict.blocking and self.doubts(sample)
                again = unlucky or result.verdict.outcome == "inconclusive"
            if not again:
                break
        return replace(result, verdict=excused_if_undecided_before(result.verdict, baseline))

    def _unanswered(self, failure: ProbeFailed, baseline: Evidence | None) -> Verdict:
        if failure.busy:
            return inconclusive(self.check, str(failure))
        verdict = failed(self.check, str(failure))
        if self.has_floor or getattr(baseline, self.field, None) is not None:
            return verdict
        if failure.unsupported:
            return skipped(self.check, f"the server does not take its requests: {failure}")
        failed_before = baseline and baseline.outcome(self.check) == "fail"
        return verdict.excused(AS_BEFORE) if failed_before else verdict


def comparisons(client: Client, config: ChecksConfig) -> list[Comparison[Any]]:
    """Those that are on and suit this server. Timings come last, when all else has warmed it."""
    cache: Comparison[CacheSample] = Comparison(
        prefix_cache.CHECK,
        "prefix_cache",
        lambda before, attempt: prefix_cache.measure(client, before, attempt),
        lambda after, before: prefix_cache.judge(config.prefix_cache, after, before),
        doubts=lambda sample: not sample.quiet,
        has_floor=bool(config.prefix_cache.min_hit_ratio),
    )
    text: Comparison[output_probe.OutputSample] = Comparison(
        output.CHECK,
        "output",
        lambda before, _: output_probe.measure(client, before, sampling=config.output.sampling),
        lambda after, before: output.judge(config.output, after, before),
    )
    vectors: Comparison[embeddings_probe.EmbeddingSample] = Comparison(
        output.CHECK,
        "embeddings",
        lambda *_: embeddings_probe.measure(client),
        lambda after, before: embeddings.judge(config.output, after, before),
    )
    speed: Comparison[performance_probe.PerformanceSample] = Comparison(
        performance.CHECK,
        "performance",
        lambda before, _: performance_probe.measure(
            client, config.performance.samples, before.workload if before else None
        ),
        lambda after, before: performance.judge(config.performance, after, before),
        # Under traffic no timing is judged, so only a quiet server's failure can be chance.
        doubts=lambda sample: sample.quiet,
    )
    by_task: dict[str, list[Comparison[Any]]] = {
        "generate": [cache, text, speed],
        "embed": [cache, vectors, speed],
        "pool": [speed],
    }
    return [each for each in by_task.get(client.task, []) if config.runs(each.check)]
