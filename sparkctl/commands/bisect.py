"""`bisect`: finds the fewest of a playbook's changes that fail, and commits nothing."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sparkctl import checks
from sparkctl.checks import Evidence, Judgement, Server, Verdict
from sparkctl.checks.verdict import failed
from sparkctl.commands.search import Subset, fewest_failing, first_failing, steps_for
from sparkctl.commands.trial import committed_spec
from sparkctl.deploy.bench import PLANNING, Bench, like_units, restoring, with_checks
from sparkctl.deploy.fleet import fleet_of
from sparkctl.deploy.parallel import each
from sparkctl.deploy.planning import Plan, Planner
from sparkctl.deploy.recovery import Recovery
from sparkctl.deploy.results import Attempt, HostReport
from sparkctl.deploy.run import Run
from sparkctl.deploy.saved import Saved
from sparkctl.deploy.unit import Unit
from sparkctl.errors import BadInput, Refused, SparkctlError
from sparkctl.project.selection import planned_units, served_units
from sparkctl.release.mixing import changes, mixed
from sparkctl.release.patches import Patches
from sparkctl.release.spec import Spec
from sparkctl.release.suspects import Suspect, suspects_of
from sparkctl.release.variations import Setting, parse_variation

_REFUSED, _START = "plan", "start"
_NO_VALUE = ("the served value",)
_PROVOKED_BY_OTHERS = ("health", "logs", "metrics", "output.again", "performance.memory")
"""These fail by what the other probes have done to the server."""
_EXCEPTION = re.compile(r"\b\w*(?:Error|Exception)\b.*?(?= \(while probing|$)", re.DOTALL)
_NUMBER = re.compile(r"\b(?:0x[0-9a-f]+|[0-9a-f]{8,}|\d[\d.,]*)")


@dataclass(frozen=True)
class _Result:
    failures: tuple[Verdict, ...]
    """Each names its probe, or `plan` or `start`. The most telling comes first."""
    suspects: tuple[Suspect, ...] = ()


def bisect_playbook(run: Run, vary: str | None, at_once: int | None) -> None:
    selection, values = run.selection, parse_variation(vary) if vary else []
    uses_playbook = bool(selection.playbook or not values)
    assignments = planned_units(selection) if uses_playbook else served_units(selection, whole=True)
    if len(values) == 1:
        raise BadInput(f"--vary {vary} has one value", "List them from the oldest to the newest.")
    for index, unit in enumerate(assignments):
        bare = Spec(Patches(), {rank.name: rank.launch for rank in unit.ranks})
        for value in values:
            value.applied_to(bare, unit.ranks, selection.project)
        if unit.play.workload and not unit.workload:
            workload = checks.load_workload(selection.project / unit.play.workload)
            assignments[index] = replace(unit, workload=workload)
    planner, recovery = Planner(PLANNING), Recovery()
    with fleet_of(with_checks(assignments), run) as fleet:
        served = dict(
            fleet.each(lambda it: (it, committed_spec(it, planner)), first=[Unit.connect, recovery])
        )
        counts = {it: len(values or changes(spec, it.spec or spec)) for it, spec in served.items()}
        if not (fleet.failed or any(counts.values())):
            hint = "Edit the playbook, or list versions or images with --vary."
            fleet.fail(fleet.units[0], Refused("the playbook changes no key of its release", hint))
        behind = [] if fleet.failed else [unit for unit, count in counts.items() if count]
        units = behind and like_units(behind, max(counts[behind[0]] - 1, 1), at_once)
        benches = fleet.each(lambda unit: Bench(unit, planner, served[unit]), units)
        fleet.hold(units)
        if not fleet.failed:
            search = _Search(run, benches, values)
            with restoring(run, benches):
                search.run()
            search.conclude()
        recovery.conclude()


class _Search:
    def __init__(self, run: Run, benches: Sequence[Bench], values: Sequence[Setting]) -> None:
        self._run, self._benches, self._first = run, benches, benches[0]
        self._values: Mapping[str, Setting] = {str(each): each for each in values}
        committed = self._first.committed
        asked = self._first.unit.spec or committed
        self._differences = changes(committed, asked)
        self._keys = tuple(self._values or self._differences)
        self._whole: Subset = self._keys[-1:] if values else self._keys
        wanted = [changes(committed, self._spec(self._first, (it,))) for it in self._values]
        order = [each.name for each in asked.patches.patchsets], asked.patches.waived
        conditions = (*self._first.conditions, self._differences, order, wanted)
        self._saved = Saved(run, dict[str, list[_Result]], *conditions)
        self._baselines: dict[Bench, Evidence | None] = {}
        self._fault: Verdict | None = None
        """How the whole playbook fails."""
        self._told = HostReport()
        self._culprits: Subset = ()
        self._no_answer: SparkctlError | None = None

    def run(self) -> None:
        first, count, width = self._first, len(self._keys), len(self._benches)
        usual = steps_for(count, width) + 2 + (count > 1)
        first.announce(f"one culprit among {count} takes at most", usual)
        whole = self._result(first, self._whole)
        self._told = replace(first.unit.head.report, suspects=[*whole.suspects])
        if not whole.failures:
            self._note(first, self._whole, whole, first.starts)
            self._no_answer = SparkctlError("nothing to bisect: no check finds a fault")
            return
        self._fault = whole.failures[0]
        self._note(first, self._whole, whole, first.starts)
        if self._values:
            found = first_failing([(key,) for key in self._keys], self._fails, width)
            self._culprits = tuple(self._keys[n] for n in found)
            others = self._differences.keys() - {self._values[self._keys[0]].key}
            if found[0] == 0 and others and self._try(first, _NO_VALUE):
                self._no_answer = SparkctlError(
                    f"the playbook fails with what is served too: {_described(self._fault)}",
                    "Its other changes are to blame. Bisect it without --vary.",
                )
        else:
            suspects = [each.key for each in whole.suspects]
            self._culprits = fewest_failing(self._keys, self._fails, suspects, width)
        # No other try has failed, so the first failure may have been chance.
        is_lone = self._culprits[-len(self._whole) :] == self._whole and count > 1
        if is_lone and not self._try(first, self._whole, anew=True):
            self._no_answer = SparkctlError(f"it failed only once: {self._fault.summary}")
        each(self._benches, lambda it: it.close(self._control if it is first else None))

    def conclude(self) -> None:
        report, unit = self._run.report, self._first.unit
        report.starts = sum(bench.starts for bench in self._benches)
        for link in (link for bench in self._benches for link in bench.unit.links):
            told = self._told if link is unit.head else HostReport()  # not the last subset's
            for name in ("target", "patchsets", "files", "log", "suspects"):
                setattr(link.report, name, getattr(told, name))
            link.report.differences = {} if self._values else self._differences
            link.report.changes = [*link.report.differences]
            link.report.reason, link.report.removes = "", []
        if report.exit_code:
            return
        self._saved.discard()
        if self._no_answer:
            self._run.record_error(unit.head.name, "bisect", self._no_answer)
            return
        assert self._fault
        found = self._culprits
        if not self._values:
            report.culprits = [*found]
            who = f"{' and '.join(found)} " + ("fail only together" if found[1:] else "fails")
        else:
            report.culprits = [self._values[found[0]].key]
            who = f"{' or '.join(found)} is the first that fails"
        own = [it.summary for it in report.attempts if it.changes == found and it.summary]
        report.finding = f"{who}: {own[0] if own else _described(self._fault)}"

    def _fails(self, subsets: Sequence[Subset]) -> list[bool | None]:
        pairs = [*zip(self._benches, subsets, strict=False)]
        return each(pairs, lambda pair: pair[0].attempt(lambda: self._try(*pair)))

    def _try(self, bench: Bench, subset: Subset, *, anew: bool = False) -> bool | None:
        before = bench.starts
        result = self._result(bench, subset, anew=anew)
        return self._note(bench, subset, result, bench.starts - before)

    def _note(self, bench: Bench, subset: Subset, result: _Result, starts: int) -> bool | None:
        same = [it for it in result.failures if self._is_the_fault(it)]
        attempt = Attempt(
            changes=subset,
            outcome="fails" if same else "skipped" if result.failures else "passes",
            summary=_described((same or result.failures)[0]) if result.failures else "",
            host=bench.unit.head.name,
            starts=starts,
        )
        self._run.report.attempts.append(attempt)
        ending = "can't tell" if attempt.outcome == "skipped" else attempt.outcome
        self._run.emit((), "note", f"{', '.join(subset)}: {ending}")
        return {"fails": True, "passes": False}.get(attempt.outcome)

    def _is_the_fault(self, failure: Verdict) -> bool:
        """Two versions word one fault differently, so along a list only the probe counts."""
        if self._fault is None or failure.check != self._fault.check:
            return False
        part, whole = _cause(failure), _cause(self._fault)
        # A message may list several faults, such as two conflicts. One of them is enough.
        return bool(self._values) or (part <= whole and bool(part) == bool(whole))

    def _result(self, bench: Bench, subset: Subset, *, anew: bool = False) -> _Result:
        name, unit = "\n".join(subset), bench.unit
        if (saved := self._saved[name]) and not anew:
            return saved[0]
        plan = bench.plan(self._spec(bench, subset))
        if isinstance(plan, Refused):  # it is not saved: it costs no restart, and may be passing
            named = suspects_of(plan.message, (), subset, ())
            return _Result((failed(_REFUSED, plan.message),), tuple(named))
        if self._fault and self._fault.check == _REFUSED:
            return _Result(())
        if not bench.is_withdrawn:
            bench.withdraw(plan)
            self._baselines[bench] = self._measure_baseline(bench, plan)
        failures = self._start_and_probe(bench, plan)
        if failures and all(map(_is_doubtful, failures)):
            unit.run.emit((), "note", f"once more, to be sure: {_described(failures[0])}")
            doubted = {each.check for each in failures}
            again = self._start_and_probe(bench, plan, doubted)
            failures = [it for it in again if it.check in doubted or not _is_doubtful(it)]
        suspects = []
        if failures and not self._fault:
            first = failures[0]
            suspects = bench.explain(first.but(check="health") if first.check == _START else first)
        result = _Result(tuple(it.redacted(unit.run.redact) for it in failures), tuple(suspects))
        self._saved.add(name, result)
        return result

    def _spec(self, bench: Bench, subset: Subset) -> Spec:
        unit, asked = bench.unit, bench.unit.spec or bench.committed
        if self._values and subset == _NO_VALUE:
            return mixed(asked, bench.committed, [self._values[self._keys[0]].key])
        if self._values:
            ranks = [link.target for link in unit.links]
            return self._values[subset[0]].applied_to(asked, ranks, self._run.selection.project)
        return asked if subset == self._whole else mixed(bench.committed, asked, subset)

    def _measure_baseline(self, bench: Bench, plan: Plan) -> Evidence | None:
        if self._fault and self._fault.check == _START:
            return None
        bench.unit.begin("baseline", "measuring the baseline")
        evidence = checks.measure(bench.server, bench.config, bench.unit.workload)
        if evidence.breakdown:
            raise Refused(f"the committed release fails too: {evidence.breakdown.summary}")
        return evidence

    def _start_and_probe(
        self, bench: Bench, plan: Plan, only: set[str] | None = None
    ) -> list[Verdict]:
        if (health := bench.start(plan)).blocking:
            return [health.but(check=_START)]
        if self._fault and self._fault.check == _START:
            return []
        bench.unit.begin("check", "checking")
        return _failures(self._judge(bench, bench.server, plan, only))

    def _judge(
        self, bench: Bench, server: Server, plan: Plan, only: set[str] | None = None
    ) -> Judgement:
        probes = {self._fault.check} if self._fault else only or set()
        return checks.judge(
            server,
            bench.config,
            plan.expectations,
            self._baselines[bench],
            workload=bench.unit.workload,
            changed=plan.changed,
            only=() if probes & {*_PROVOKED_BY_OTHERS} else probes,
        )

    def _control(self, server: Server, health: Verdict) -> None:
        """If the restored release fails the probe too, then no change is to blame."""
        bench, fault = self._first, self._fault
        if not fault or fault.check in (_START, "logs"):
            return
        bench.unit.begin("check", "checking the restored release")
        for _ in range(2):
            found = _failures(self._judge(bench, server, bench.reference))
            if not (same := [it for it in found if self._is_the_fault(it)]):
                return
        self._no_answer = SparkctlError(
            f"the committed release fails in the same way: {_described(same[0])}",
            "The host has changed meanwhile, or the fault is older than the playbook's changes.",
        )


def _failures(judgement: Judgement) -> list[Verdict]:
    """A missing gain is no fault of any one change."""
    blocking = [probe for it in judgement.verdicts for probe in it.parts if probe.blocking]
    faults = [probe for probe in blocking if probe.check != "performance.min_speedup"]
    return sorted(faults, key=lambda it: (it.check != "health", _is_doubtful(it), _is_timed(it)))


def _is_timed(failure: Verdict) -> bool:
    return failure.is_among(["performance"])


def _is_doubtful(failure: Verdict) -> bool:
    return failure.provisional or failure.outcome == "inconclusive"


def _cause(failure: Verdict) -> set[str]:
    """The words that tell two faults of one probe apart, but for those that differ by start."""
    cause = ""
    if failure.check in (_REFUSED, "logs"):
        cause = failure.summary
    elif failure.check in (_START, "health") and (found := _EXCEPTION.search(failure.summary)):
        cause = found[0]
    return {*re.findall(r"[\w-]+", _NUMBER.sub("N", cause))}


def _described(failure: Verdict) -> str:
    is_probe = failure.check not in (_REFUSED, _START)
    return f"{failure.check}: " * is_probe + failure.summary
