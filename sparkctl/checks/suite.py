"""Runs the checks that follow `health`: before a release, after it, and for `verify`."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from sparkctl.checks import commands, logs, thresholds
from sparkctl.checks.answers import CHAT, COMPLETIONS
from sparkctl.checks.client import GREEDY, Client, connect
from sparkctl.checks.config import CHECK_NAMES, ChecksConfig, ExpectedAnswer
from sparkctl.checks.evidence import Evidence
from sparkctl.checks.failures import ProbeFailed
from sparkctl.checks.logs import Expectation
from sparkctl.checks.probes import memory, speed
from sparkctl.checks.prometheus import Metrics, glance_at_metrics
from sparkctl.checks.proof import COMPARED, collect, comparable, judge_probes, summed_up
from sparkctl.checks.server import Server
from sparkctl.checks.session import Scope
from sparkctl.checks.verdict import ACCEPTED, Verdict, by_check, check_of, failed, one_line, passed
from sparkctl.checks.watch import WatchedServer
from sparkctl.checks.workload import Workload
from sparkctl.errors import Refused

Listener = Callable[[Verdict], None]
Ruling = Callable[[Verdict], Verdict]
"""Has the last word on whether a probe's verdict blocks."""

_PROMPTS = "output.prompts"
_RETOLD = ("performance", "health")
"""The checks whose verdicts a second timing can change."""


@dataclass(frozen=True)
class Judgement:
    verdicts: tuple[Verdict, ...]
    evidence: Evidence
    wants_second_start: bool = False
    """One unlucky start may explain all that blocks. Restart, and pass this as `earlier`."""

    @property
    def passed(self) -> bool:
        return not any(verdict.blocking for verdict in self.verdicts)


def measure_baseline(
    server: Server,
    config: ChecksConfig,
    workload: Workload | None = None,
    *,
    accept: Collection[str] = (),
    changed: Collection[str] = (),
) -> Evidence | None:
    """None when the server is down or frozen, or no check would compare with it.

    Raises `Refused` if it shows that a check could not be judged after the restart either.
    """
    if not any(map(config.runs, (*COMPARED, "metrics"))):
        return None
    scope, watched = Scope(config, workload), WatchedServer(server)
    try:
        client = connect(watched, config.health.request_timeout)
    except ProbeFailed:
        return None
    first_metrics = glance_at_metrics(server) if config.runs("metrics") else None
    # If the server breaks down on the way, what was measured until then still counts.
    evidence = collect(client, watched, scope, None)
    probes = [each for each in judge_probes(scope, evidence, None) if each.check != speed.SPEEDUP]
    if first_metrics and not evidence.breakdown:
        probes.append(thresholds.run(client.server, config, first_metrics))
    doubts = [probe for probe in probes if probe.outcome == "inconclusive"]
    if evidence.performance and "model" not in changed:
        doubts += (
            each for each in speed.too_noisy(scope, evidence.performance) if scope.has(each.check)
        )
    for doubt in doubts:
        if not doubt.is_among(accept):
            raise Refused(
                f"{doubt.check} can't be judged on this server: {doubt.summary}",
                f"{doubt.hint} To go on unproved, roll out with --accept {doubt.check}.".strip(),
            )
    return evidence.but(verdicts=(*by_check(probes), *filter(None, [evidence.breakdown])))


def judge(
    server: Server,
    config: ChecksConfig,
    expectations: Sequence[Expectation],
    baseline: Evidence | None,
    *,
    workload: Workload | None = None,
    accept: Collection[str] = (),
    on_verdict: Listener = lambda _: None,
    changed: Collection[str] = (),
    stored: bool = False,
    only: Collection[str] = (),
    confirmed: Collection[str] = (),
    earlier: Judgement | None = None,
) -> Judgement:
    """Probe the new server, and compare it with the baseline.

    A `health` verdict is among the results only if the server broke down meanwhile. With
    `earlier`, only the timings are taken again, and only their check's verdict is told again.
    """

    def ruling(probe: Verdict) -> Verdict:
        acceptable = probe.is_among(accept) and check_of(probe.check) in CHECK_NAMES
        return probe.excused(ACCEPTED) if probe.objects and acceptable else probe

    scope = Scope(config, workload, only=only, changed=changed, stored=stored)
    if earlier:
        judgement = _timed_again(server, scope, baseline, earlier, ruling, "on a second start")
    else:
        judgement = _run(server, scope, expectations, confirmed, baseline, ruling)
    for verdict in judgement.verdicts:
        if not earlier or verdict.check in _RETOLD:
            on_verdict(verdict)
    return replace(judgement, wants_second_start=not earlier and _may_be_unlucky(judgement))


def _may_be_unlucky(judgement: Judgement) -> bool:
    blocking = [probe for probe in _probes(judgement.verdicts) if probe.blocking]
    return bool(blocking) and all(probe.provisional for probe in blocking)


def _timed_again(
    server: Server,
    scope: Scope,
    baseline: Evidence | None,
    earlier: Judgement,
    ruling: Ruling,
    when: str,
) -> Judgement:
    """A figure fails only if it does so both times."""
    first = _probes(earlier.verdicts)
    doubted = {probe.check for probe in first if probe.blocking}
    timed = {each.check for each in first if each.is_among(["performance"])} - {memory.PROBE}
    again = _run(server, replace(scope, only=timed), (), (), baseline, ruling)
    second = {probe.check: probe for probe in _probes(again.verdicts) if probe.outcome != "skipped"}
    probes = [
        second[probe.check].but(provisional=False)
        if probe.check in doubted & second.keys()
        else probe
        for probe in first
    ]
    if breakdown := again.evidence.breakdown:
        probes.append(breakdown)
    told = [each for each in by_check(probes) if each.check in _RETOLD]
    told[0] = told[0].but(summary=f"{when}, {told[0].summary}")
    verdicts = tuple(({each.check: each for each in (*earlier.verdicts, *told)}).values())
    samples = {name: getattr(again.evidence, name) for name in again.evidence.efforts}
    kept = {name: sample for name, sample in samples.items() if sample is not None}
    return Judgement(verdicts, earlier.evidence.but(**kept, verdicts=verdicts))


def verify(
    server: Server,
    config: ChecksConfig,
    expectations: Sequence[Expectation],
    stored: Evidence | None,
    *,
    full: bool = False,
    workload: Workload | None = None,
    same_start: bool = False,
    on_verdict: Listener = lambda _: None,
) -> Judgement:
    """Hold a running server to the evidence of its commit. Only what was accepted then may fail.

    `same_start` says that its process is the one that was proved then. A later one must confirm
    the patch sets anew, unless the lines that it began with are gone.
    """
    confirmed = _confirmed(stored, expectations) if stored else ()
    if confirmed and not same_start and logs.is_whole(server):
        confirmed = ()
    accepted = [each.check for each in _probes(stored.verdicts if stored else ()) if each.accepted]

    def ruling(probe: Verdict) -> Verdict:
        if not probe.objects:
            return probe
        if probe.is_among(accepted) and not (probe.regression and probe.blocking):
            return probe.excused("accepted at the commit")
        if probe.outcome == "inconclusive" and probe.is_among(["performance"]) and not full:
            return probe.excused("`verify --full` times it for longer")
        return probe.but(blocking=probe.blocking or probe.outcome == "fail")

    # The gain was over the release before this one.
    timing = config.performance.model_copy(update={"min_speedup": None})
    config = config.model_copy(update={"performance": timing})
    scope = Scope(config, workload, light=not full, stored=True, in_service=True)
    judgement = _run(server, scope, expectations, confirmed, stored, ruling)
    if _may_be_unlucky(judgement):
        judgement = _timed_again(server, scope, stored, judgement, ruling, "timed once more")
    for verdict in judgement.verdicts:
        on_verdict(verdict)
    return judgement


def _confirmed(stored: Evidence, expectations: Sequence[Expectation]) -> Collection[str]:
    """The patch sets whose lines were found in the log at the commit."""
    if not any((each.check, each.outcome) == (logs.CHECK, "pass") for each in stored.verdicts):
        return ()
    return {each.patchset for each in expectations} - set(stored.unconfirmed)


def _probes(verdicts: Sequence[Verdict]) -> list[Verdict]:
    return [probe for verdict in verdicts for probe in verdict.parts]


def _run(
    server: Server,
    scope: Scope,
    expectations: Sequence[Expectation],
    confirmed: Collection[str],
    baseline: Evidence | None,
    ruling: Ruling,
) -> Judgement:
    config = scope.config
    if not any(map(config.runs, CHECK_NAMES)):
        return Judgement((), Evidence())

    def has_failed(so_far: Evidence) -> bool:
        probes = map(ruling, judge_probes(scope, so_far, baseline))
        return any(
            probe.blocking and not probe.provisional and probe.check != speed.SPEEDUP
            for probe in probes
        )

    watched = WatchedServer(server)
    watched.fault()  # the first look, which the later ones are held to
    evidence = Evidence()
    probes: list[Verdict] = []
    try:
        client = connect(watched, config.health.request_timeout)
        first_metrics = glance_at_metrics(server) if scope.has("metrics") else None
        unconfirmed = [each for each in expectations if each.patchset not in confirmed]
        unexercised = logs.exercise(client, unconfirmed) if scope.has("logs") else None
        probes += filter(None, [unexercised])
        like = comparable(scope, Evidence.of(client), baseline)
        evidence = collect(client, watched, scope, like, has_failed)
        probes += judge_probes(scope, evidence, baseline)
        if not evidence.breakdown:
            probes += _own_checks(client, scope, first_metrics)
            # Last, so that whatever any of the requests provoked is in the log.
            if scope.has("logs") and not unexercised:
                probes.append(logs.run(watched, config.logs, expectations, confirmed))
            connect(watched, client.timeout)
        breakdown = evidence.breakdown or watched.fault()
    except ProbeFailed as failure:
        breakdown = watched.explain(failure)
    verdicts = summed_up([*map(ruling, probes)], comparable(scope, evidence, baseline))
    verdicts += filter(None, [breakdown])
    waived = tuple(each.patchset for each in expectations if not each.confirm)
    evidence = evidence.but(breakdown=breakdown, verdicts=tuple(verdicts), unconfirmed=waived)
    return Judgement(evidence.verdicts, evidence)


def _own_checks(client: Client, scope: Scope, first_metrics: Metrics | None) -> Iterator[Verdict]:
    """What the playbook demands whatever the baseline did. None of it counts towards the budget."""
    if scope.has(_PROMPTS):
        yield _ask_own_prompts(client, scope.config.output.prompts)
    if first_metrics:
        yield thresholds.run(client.server, scope.config, first_metrics)
    if scope.has("commands"):
        yield commands.run(client.server, scope.config.commands)


def _ask_own_prompts(client: Client, prompts: Sequence[ExpectedAnswer]) -> Verdict:
    problems = []
    for each in prompts:
        asked = one_line(each.prompt, 40)
        given = (
            {"messages": [{"role": "user", "content": each.prompt}]}
            if each.chat
            else {"prompt": each.prompt}
        )
        try:
            answer = client.send(
                CHAT if each.chat else COMPLETIONS,
                {**given, **GREEDY, "max_tokens": each.max_tokens},
            )
        except ProbeFailed as failure:
            problems.append(f"'{asked}' failed: {failure}")
            break
        if not re.search(each.expect, answer.text):
            thinking = (
                " (it was still thinking: raise max_tokens)"
                if answer.reasoning and not answer.ended
                else ""
            )
            problems.append(
                f"'{asked}' got '{one_line(answer.text, 80)}', not '{each.expect}'{thinking}"
            )
    if problems:
        return failed(_PROMPTS, "; ".join(problems))
    return passed(_PROMPTS, "each got its answer")
