"""The proof in two halves: `measure` collects evidence, and `verdicts_for` compares two of them."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from sparkctl.checks.client import Client, connect
from sparkctl.checks.config import ChecksConfig
from sparkctl.checks.evidence import Effort, Evidence
from sparkctl.checks.failures import ProbeFailed
from sparkctl.checks.intervals import QUANTITIES, Figure, figure
from sparkctl.checks.probes import (
    abilities,
    embeddings,
    language,
    memory,
    prefix_cache,
    speed,
    stress,
    traffic,
)
from sparkctl.checks.probes.cases import is_overdue
from sparkctl.checks.server import Server
from sparkctl.checks.session import Scope, Session
from sparkctl.checks.verdict import (
    NO_TIME,
    Verdict,
    basis,
    by_check,
    check_of,
    failed,
    inconclusive,
    regressed,
    skipped,
)
from sparkctl.checks.watch import CHECK as HEALTH
from sparkctl.checks.watch import WatchedServer
from sparkctl.checks.workload import Workload

COMPARED = ("prefix_cache", "output", "performance")
_MARGIN = 0.8
"""Probes are sized for this share of their time, so that a slightly slower server fits too."""
_RESERVE = 0.6
"""The part of its share that a stage keeps, however the earlier ones overrun."""


@dataclass(frozen=True)
class Stage:
    field: str
    """Where `Evidence` keeps its sample."""
    title: str
    probes: Sequence[str]
    tasks: Collection[str]
    """The kinds of server that it suits."""
    share: float
    """Its claim on the budget, beside the other stages'."""
    measure: Callable[[Session, Any], object]
    """Takes the baseline's sample, so as to send the same requests."""
    judge: Callable[[Scope, Any, Any], Iterable[Verdict]]
    heavy: bool = False
    """It is left out once the release has failed."""


def _performance(*names: str) -> list[str]:
    return [f"performance.{name}" for name in names]


_TEXT, _ANY = ("generate",), ("generate", "embed", "pool")
STAGES = (
    Stage(
        "prefix_cache",
        "the prefix cache",
        [prefix_cache.CHECK],
        ("generate", "embed"),
        1,
        prefix_cache.measure,
        prefix_cache.judge,
    ),
    Stage(
        "output", "the model's sense", language.PROBES, _TEXT, 1, language.measure, language.judge
    ),
    Stage(
        "embeddings",
        "embeddings",
        [language.SENSE],
        ("embed",),
        1,
        embeddings.measure,
        embeddings.judge,
    ),
    Stage(
        "abilities",
        "what the server can do",
        [*abilities.ABILITIES],
        _TEXT,
        3,
        abilities.measure,
        abilities.judge,
    ),
    Stage(
        "performance",
        "speed",
        _performance("decode", "first_token", "sampled", "together", "drafts", "capacity"),
        _ANY,
        4,
        speed.measure,
        speed.judge,
    ),
    Stage(
        "workload",
        "the workload",
        [traffic.PROBE, traffic.SPEED],
        _ANY,
        5,
        traffic.measure,
        traffic.judge,
    ),
    Stage(
        "long_context",
        "a long prompt",
        [stress.LONG_CONTEXT, "output.overlap", "performance.long_context"],
        _TEXT,
        3,
        stress.measure_long,
        stress.judge_long,
        heavy=True,
    ),
    Stage(
        "endurance",
        "a long answer in a full batch",
        ["output.long_answer", "output.together", "output.again"],
        _TEXT,
        4,
        stress.measure_endurance,
        stress.judge_endurance,
        heavy=True,
    ),
    Stage(
        "memory", "memory", [memory.PROBE], _TEXT, 1.25, memory.measure, memory.judge, heavy=True
    ),
)


def measure(
    server: Server,
    config: ChecksConfig,
    workload: Workload | None = None,
    *,
    like: Evidence | None = None,
) -> Evidence:
    """Probe the server, with the requests that `like` got. Its death is a `breakdown`."""
    watched = WatchedServer(server)
    watched.fault()  # the first look, which the later ones are held to
    try:
        client = connect(watched, config.health.request_timeout)
    except ProbeFailed as failure:
        return Evidence(breakdown=watched.explain(failure))
    return collect(client, watched, Scope(config, workload), like)


def collect(
    client: Client,
    watched: WatchedServer,
    scope: Scope,
    like: Evidence | None,
    has_failed: Callable[[Evidence], bool] = lambda _: False,
) -> Evidence:
    evidence = Evidence.of(client)
    stages = _stages(scope, client.task)
    if not stages:
        return evidence
    end = time.monotonic() + scope.config.budget
    session, shares = Session(client, scope), [_share(scope, each) for each in stages]
    for index, stage in enumerate(stages):
        if stage.heavy and has_failed(evidence):
            break
        client.server.progress(f"probing {stage.title} ({index + 1} of {len(stages)})")
        began = time.monotonic()
        share, later = shares[index], sum(shares[index + 1 :])
        session.aim = began + _MARGIN * (end - began) * share / (share + later)
        client.deadline = end - _RESERVE * scope.config.budget * later / sum(shares)
        sample, failure = _attempt(session, stage, getattr(like, stage.field, None), stages)
        client.deadline = float("inf")
        if client.troubled and (breakdown := _breakdown(client, watched)):
            during = f"{breakdown.summary} (while probing {stage.title})"
            return evidence.but(breakdown=breakdown.but(summary=during))
        effort = Effort(
            seconds=round(time.monotonic() - began, 2),
            problem=str(failure or ""),
            rejected=bool(failure and (failure.unsupported or failure.busy)),
        )
        evidence = evidence.but(
            **{stage.field: sample}, efforts={**evidence.efforts, stage.field: effort}
        )
    return evidence


def _stages(scope: Scope, task: str) -> list[Stage]:
    return [each for each in STAGES if task in each.tasks and any(map(scope.has, each.probes))]


def _share(scope: Scope, stage: Stage) -> float:
    """Whoever asks for more rounds of timing, as `compare` does, gets the time for them."""
    rounds = scope.config.performance.samples if stage.field == "performance" else 0
    return max(stage.share, rounds)


def _attempt(
    session: Session, stage: Stage, like: object, stages: Sequence[Stage]
) -> tuple[object, ProbeFailed | None]:
    try:
        if stage is stages[0] and any(each.heavy for each in stages):
            with suppress(ProbeFailed):  # the heavy stages will meet it again
                _ = session.first_answer
        return stage.measure(session, like), None
    except ProbeFailed as failure:
        return None, failure


def _breakdown(client: Client, watched: WatchedServer) -> Verdict | None:
    client.troubled = False
    try:
        connect(watched, client.timeout)
    except ProbeFailed as failure:
        return watched.explain(failure)
    return watched.fault()


def completed(baseline: Evidence, stored: Evidence | None) -> Evidence:
    """With the stored samples in place of those that the old server died in, or failed at."""
    if not (stored and stored.is_like(baseline)):
        return baseline

    def is_lost(field: str) -> bool:
        effort = baseline.efforts.get(field)
        return effort.problem not in ("", NO_TIME) if effort else bool(baseline.breakdown)

    fields = tuple(it.field for it in STAGES if is_lost(it.field) and getattr(stored, it.field))
    efforts = {field: effort for field, effort in stored.efforts.items() if field in fields}
    samples = {field: getattr(stored, field) for field in fields}
    return baseline.but(**samples, efforts=baseline.efforts | efforts, borrowed=fields)


def verdicts_for(
    config: ChecksConfig,
    after: Evidence,
    before: Evidence | None,
    *,
    workload: Workload | None = None,
    changed: Collection[str] = (),
) -> list[Verdict]:
    """One verdict a check. Pure."""
    scope = Scope(config, workload, changed=changed)
    verdicts = summed_up(judge_probes(scope, after, before), comparable(scope, after, before))
    return verdicts + ([after.breakdown] if after.breakdown else [])


def comparable(scope: Scope, after: Evidence, before: Evidence | None) -> Evidence | None:
    """The baseline, unless it is of another model."""
    alike = before and before.is_like(after)
    return before if alike and "model" not in scope.changed else None


def judge_probes(scope: Scope, after: Evidence, baseline: Evidence | None) -> list[Verdict]:
    before = comparable(scope, after, baseline)
    if before and before.task != after.task:
        return [failed(HEALTH, f"the server no longer does its task, {before.task}")]
    standard = before or _of_the_server(baseline)
    verdicts = [
        each
        for stage in _stages(scope, after.task)
        for each in _judge_stage(scope, stage, after, standard)
    ]
    if after.breakdown is None:
        verdicts += _unsuited(scope, verdicts)
        timed = _allowing_for(scope, standard, "performance", "workload")
        verdicts.append(speed.judge_speedup(timed, after.timings, standard.timings))
    return [each for each in verdicts if each.check in COMPARED or scope.has(each.check)]


def _allowing_for(scope: Scope, before: Evidence, *fields: str) -> Scope:
    return replace(scope, stored=scope.stored or any(each in before.borrowed for each in fields))


def _of_the_server(baseline: Evidence | None) -> Evidence:
    """What another model's evidence still demands."""
    if not (baseline and baseline.abilities):
        return Evidence()
    kept = tuple(
        each for each in baseline.abilities.results if each.probe in abilities.OF_THE_SERVER
    )
    return Evidence(abilities=baseline.abilities.model_copy(update={"results": kept}))


def _judge_stage(
    scope: Scope, stage: Stage, after: Evidence, before: Evidence
) -> Iterator[Verdict]:
    now, then = getattr(after, stage.field), getattr(before, stage.field)
    if now is not None:
        yield from stage.judge(_allowing_for(scope, before, stage.field), now, then)
        return
    first, *others = filter(scope.has, stage.probes)
    effort, old = after.efforts.get(stage.field), before.efforts.get(stage.field)
    timed = next((probe for probe in (first, *others) if check_of(probe) == "performance"), None)
    if effort is None:
        yield from (
            skipped(probe, "not tried, since an earlier probe had failed")
            for probe in (first, *others)
        )
    elif effort.problem != NO_TIME:
        yield _unanswered([first, *others], stage, effort, worked=then is not None)
        yield from (skipped(probe, f"not tried, since {first} got no answer") for probe in others)
    elif then is not None and old and is_overdue(effort.seconds, old.seconds):
        took = f"{effort.seconds:.0f} s were not enough, and it took {old.seconds:.0f} s before"
        yield regressed(first, f"probing {stage.title}: {took}")
    elif timed and then is not None and old and _should_have_fitted(stage, effort, old):
        summary = f"probing {stage.title}: the old server had time for it, and this one had not"
        yield inconclusive(timed, summary, "Raise checks.budget.").but(provisional=True)
    else:
        yield from (skipped(probe, NO_TIME) for probe in (first, *others))


def _should_have_fitted(stage: Stage, effort: Effort, old: Effort) -> bool:
    """Being too slow to be timed must not be a way past the timings."""
    return stage.field == "performance" or effort.seconds > 1.5 * old.seconds + 2


def _unanswered(probes: Sequence[str], stage: Stage, effort: Effort, *, worked: bool) -> Verdict:
    """The first probe answers for its stage."""
    summary = f"probing {stage.title}: {effort.problem}"
    if worked or not effort.rejected:
        return failed(probes[0], summary).but(regression=worked)
    switches = ", ".join(f"{probe}: false" for probe in probes)
    return inconclusive(probes[0], summary, f"To go without that, set `checks: {{{switches}}}`.")


def _unsuited(scope: Scope, verdicts: Sequence[Verdict]) -> Iterator[Verdict]:
    reason = "it does not apply to this kind of model"
    wanted = {check_of(probe) for stage in STAGES for probe in stage.probes if scope.has(probe)}
    for check in filter(wanted.__contains__, COMPARED):
        if not any(verdict.is_among([check]) for verdict in verdicts):
            is_cache = check == prefix_cache.CHECK
            yield (
                prefix_cache.unmeasured(scope.config.prefix_cache, reason)
                if is_cache
                else skipped(check, reason)
            )


def summed_up(probes: Sequence[Verdict], before: Evidence | None) -> list[Verdict]:
    return [
        verdict.but(summary=verdict.summary + basis(before))
        if verdict.check == "output"
        else verdict
        for verdict in by_check(probes)
    ]


def figures(reference: Sequence[Evidence], candidate: Sequence[Evidence]) -> list[Figure]:
    """Each side has one `Evidence` for each start, all measured `like` the same one. Pure."""
    found = []
    for key, quantity in QUANTITIES.items():
        old, new = (
            [each.timings[key] for each in side if each.timings.get(key)]
            for side in (reference, candidate)
        )
        if old and new:
            found.append(figure(quantity, old, new))
    return found
