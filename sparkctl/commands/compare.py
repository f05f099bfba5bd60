"""`compare`: measures candidates against what a unit serves, and commits none of them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from sparkctl import checks
from sparkctl.agent.host import Host
from sparkctl.checks import Evidence, Server, Verdict, comparison
from sparkctl.checks.comparison import Start
from sparkctl.checks.probes.speed import MOST_ROUNDS
from sparkctl.checks.verdict import by_check
from sparkctl.commands.trial import committed_spec
from sparkctl.deploy.bench import PLANNING, Bench, like_units, load_seconds, restoring, with_checks
from sparkctl.deploy.fleet import fleet_of
from sparkctl.deploy.parallel import each
from sparkctl.deploy.planning import Plan, Planner
from sparkctl.deploy.recovery import Recovery
from sparkctl.deploy.results import Candidate, Reference
from sparkctl.deploy.run import Run
from sparkctl.deploy.saved import Saved, name_for
from sparkctl.deploy.unit import Unit
from sparkctl.errors import BadInput, Exit, Refused
from sparkctl.project.selection import (
    Assignment,
    Selection,
    planned_units,
    playbook_path,
    served_units,
)
from sparkctl.release.keys import secrets_of_launch, shown_parts
from sparkctl.release.mixing import changes
from sparkctl.release.patches import Patches
from sparkctl.release.spec import Spec
from sparkctl.release.suspects import suspects_of
from sparkctl.release.variations import Setting, parse_variation
from sparkctl.text import counted

_REFERENCE = ""
_WITHOUT_A_BASELINE = ("logs", "metrics", "commands", "output.prompts")


@dataclass(frozen=True)
class _Wanted:
    """A candidate, before any host has been asked."""

    name: str
    playbook: Path | None
    specs: Mapping[str, Spec]
    """What that playbook asks, by rank 0's name."""
    plays: Mapping[str, str]
    """The `hosts` of the play that asks it."""
    settings: Sequence[Setting]
    varies_committed: bool

    def spec_for(self, unit: Unit, committed: Spec) -> Spec:
        return self.varied(unit, committed if self.varies_committed else self.specs[unit.head.name])

    def varied(self, unit: Unit, spec: Spec) -> Spec:
        ranks = [link.target for link in unit.links]
        for setting in self.settings:
            spec = setting.applied_to(spec, ranks, unit.run.selection.project)
        return spec


def compare_candidates(
    run: Run,
    playbooks: Sequence[Path],
    vary: Sequence[str],
    rounds: int,
    workload: Path | None,
    at_once: int | None,
) -> None:
    if rounds < 1:
        raise BadInput("--rounds must be 1 or more")
    assignments, wanted = _read(run.selection, playbooks, vary)
    planner, recovery = Planner(PLANNING), Recovery()
    with fleet_of(
        [_timed(it, run.selection.project, workload) for it in assignments], run
    ) as fleet:
        fleet.each(recovery, first=[Unit.connect])
        units = [] if fleet.failed else like_units(fleet.units, len(wanted), at_once)

        def prepare(unit: Unit) -> _Contest:
            bench = Bench(unit, planner, committed_spec(unit, planner))
            return _Contest(bench, wanted[units.index(unit) :: len(units)], rounds)

        contests = fleet.each(prepare, units)
        fleet.hold(units)
        if not fleet.failed:
            try:
                with restoring(run, [contest.bench for contest in contests]):
                    each(contests, lambda contest: contest.bench.attempt(contest.run))
            finally:
                _report(run, wanted, contests)
        recovery.conclude()
        for contest in contests if run.report.exit_code == Exit.OK else ():
            contest.saved.discard()


class _Contest:
    """The candidates of one unit. All are built while its server still serves."""

    def __init__(self, bench: Bench, wanted: Sequence[_Wanted], rounds: int) -> None:
        self.bench, self._unit, self._rounds = bench, bench.unit, rounds
        self.saved = Saved(self._unit.run, dict[str, list[Start]], *bench.conditions)
        self._candidates: dict[str, Candidate] = {}
        self._plans: dict[str, Plan] = {_REFERENCE: bench.reference}
        self._saved_as = {_REFERENCE: "reference"}
        head = self._unit.head
        self.reference = Reference(
            release=head.survey.state.release.id,
            hardware=head.call(Host.hardware),
            parts=shown_parts(bench.committed.launches[head.name], bench.committed.patches),
        )
        for candidate in wanted:
            self._prepare(candidate)
        for link in self._unit.links:  # each plan has left its own, and none is the host's
            report = link.report
            report.target, report.reason, report.changes, report.removes = None, "", [], []
            report.differences, report.patchsets, report.files = {}, {}, {}

    def run(self) -> None:
        bench, turns = self.bench, self._turns()
        if known := sum(len(self._starts(name)) for name in self._plans if name):
            text = (
                f"{self._unit.head.name}: an unfinished run has measured {counted(known, 'start')}"
            )
            self._unit.run.emit((), "note", text)
        if turns:
            bench.announce("it takes", len(turns) + 1)
            bench.withdraw(self._plans[turns[0]])
        if turns or known:
            self._measure_reference(bench.server)
        for number, name in enumerate(turns, 1):
            if not self._is_broken(name):
                self._try(name, f"{name or 'the reference'} ({number} of {len(turns)})")
        bench.close(self._measure_reference if turns else None)

    def results(self) -> dict[str, Candidate]:
        """Of those that have been measured, or refused."""
        reference = self._starts(_REFERENCE)
        self.reference.measurements = len(reference)
        self.reference.drift = comparison.drift(reference)
        found = {name: it for name, it in self._candidates.items() if name not in self._plans}
        for name, candidate in self._candidates.items():
            if name in self._plans and (starts := self._starts(name)):
                result = comparison.compare(reference, starts)
                probes = max(
                    (it.probes for it in starts), key=lambda all: sum(p.blocking for p in all)
                )
                found[name] = replace(
                    candidate,
                    verdict=result.verdict,
                    summary=result.summary,
                    figures=[*result.figures],
                    gains=[*result.gains],
                    losses=[*result.losses],
                    speedup=result.speedup,
                    checks=by_check([it for it in probes if not it.is_among(["performance"])]),
                    starts=len(starts),
                )
        return found

    def _prepare(self, wanted: _Wanted) -> None:
        unit, bench = self._unit, self.bench
        spec = wanted.spec_for(unit, bench.committed)
        unit.run.secrets.update(
            spec.patches.secrets, *map(secrets_of_launch, spec.launches.values())
        )
        written = wanted.specs.get(unit.head.name)
        self._candidates[wanted.name] = candidate = Candidate(
            verdict="broken",
            summary="",
            host=unit.head.name,
            differences=changes(bench.committed, spec),
            playbook=str(wanted.playbook) if written else None,
            play=wanted.plays.get(unit.head.name),
            settings={each.key: each.value for each in wanted.settings},
            unmeasured=[*changes(spec, wanted.varied(unit, written))] if written else [],
        )
        if isinstance(plan := bench.plan(spec), Refused):
            candidate.summary = plan.message
            candidate.suspects = suspects_of(plan.message, (), candidate.differences, ())
            unit.run.emit((), "note", f"{wanted.name} is broken: {plan.message}")
        else:
            self._plans[wanted.name], candidate.release = plan, plan.release.id
            self._saved_as[wanted.name] = name_for(
                wanted.name, plan.release.id, candidate.differences
            )

    def _turns(self) -> list[str]:
        """The reference comes between the rounds, and the last restore is its last start."""
        names, turns = [name for name in self._plans if name], list[str]()
        for done in range(self._rounds):
            due = [n for n in names if len(self._starts(n)) <= done and not self._is_broken(n)]
            turns += [_REFERENCE] * bool(turns and due) + (due[::-1] if done % 2 else due)
        return turns

    def _try(self, name: str, title: str) -> None:
        unit, plan = self._unit, self._plans[name]
        unit.run.emit((), "note", f"{unit.head.name}: starting {title}")
        health = self.bench.start(plan)
        if not name:
            self._measure_reference(self.bench.server, health)
            return
        start = Start(probes=(health,)) if health.blocking else self._measure(plan, health)
        if failure := next(
            (it for it in start.probes if it.blocking and it.check == "health"), None
        ):
            self._candidates[name].suspects = self.bench.explain(failure)
            unit.run.emit((), "note", f"{name} is broken: {failure.summary}")
        self.saved.add(self._saved_as[name], start)

    def _measure(self, plan: Plan, health: Verdict) -> Start:
        unit, server, config = self._unit, self.bench.server, self.bench.config
        unit.begin("check", "measuring")
        like = before = self._starts(_REFERENCE)[0].evidence
        if "model" in plan.changed:  # it can be timed alike, but its answers are its own
            like = Evidence(performance=before.performance)
        evidence = checks.measure(server, config, unit.workload, like=like)
        verdicts = checks.verdicts_for(
            config, evidence, before, workload=unit.workload, changed=plan.changed
        )
        if "model" in plan.changed:
            evidence = evidence.but(long_context=None)
        if not evidence.breakdown:
            own = checks.judge(server, config, plan.expectations, None, only=_WITHOUT_A_BASELINE)
            verdicts += own.verdicts
        probes = [probe.redacted(unit.run.redact) for it in verdicts for probe in it.parts]
        return Start(evidence=evidence, load_seconds=load_seconds(health), probes=tuple(probes))

    def _measure_reference(self, server: Server, health: Verdict | None = None) -> None:
        unit, earlier = self._unit, self._starts(_REFERENCE)
        if health and health.blocking:
            raise Refused(f"the reference did not start again: {health.summary}")
        unit.begin("baseline", "measuring the reference")
        like = earlier[0].evidence if earlier else None
        evidence = checks.measure(server, self.bench.config, unit.workload, like=like)
        if evidence.breakdown:
            raise Refused(f"the reference broke down: {evidence.breakdown.summary}")
        start = Start(evidence=evidence, load_seconds=load_seconds(health) if health else None)
        self.saved.add(self._saved_as[_REFERENCE], start)

    def _starts(self, name: str) -> list[Start]:
        return self.saved[self._saved_as[name]]

    def _is_broken(self, name: str) -> bool:
        probes = [probe for start in self._starts(name) for probe in start.probes]
        return any(probe.blocking and probe.check == "health" for probe in probes)


def _report(run: Run, wanted: Sequence[_Wanted], contests: Sequence[_Contest]) -> None:
    report = run.report
    found = {name: it for contest in contests for name, it in contest.results().items()}
    report.candidates = {each.name: found[each.name] for each in wanted if each.name in found}
    report.references = {each.bench.unit.head.name: each.reference for each in contests}
    report.starts = sum(contest.bench.starts for contest in contests)
    better = {name: it.speedup or 1 for name, it in found.items() if it.verdict == "better"}
    report.winner = max(better, key=better.__getitem__, default=None)


def _read(
    selection: Selection, playbooks: Sequence[Path], vary: Sequence[str]
) -> tuple[list[Assignment], list[_Wanted]]:
    """The first playbook's plays govern: their hosts, hooks, checks and workload."""
    variations = [*map(parse_variation, vary)]
    keys = [values[0].key for values in variations]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise BadInput(f"--vary has {twice[0]} twice", "List its values once, with commas.")
    named = [*dict.fromkeys(filter(None, [selection.playbook, *playbooks]))]
    selections = [replace(selection, playbook=path) for path in named] or [selection]
    varies_committed = bool(vary) and not named
    if varies_committed:
        assignments, planned = served_units(selection, whole=True), [list[Assignment]()]
        with suppress(BadInput):  # only a winner's playbook needs it
            planned = [planned_units(selection)]
    else:
        planned = [*map(planned_units, selections)]
        assignments = planned[0]
    paths, wanted = [*map(playbook_path, selections)], []
    stems = [path.stem if path else "" for path in paths]
    for path, stem, units in zip(paths, stems, planned, strict=True):
        specs = {unit.ranks[0].name: unit.spec for unit in units if unit.spec}
        plays = {unit.ranks[0].name: unit.play.pattern for unit in units}
        missing = [it.ranks[0].name for it in assignments if it.ranks[0].name not in specs]
        if missing and not varies_committed:
            raise BadInput(f"{path} has no play for {missing[0]}", "Choose hosts with --hosts.")
        title = str(path) if stems.count(stem) > 1 else stem
        for settings in product(*variations):
            words = [title] * (len(paths) > 1 or not settings) + [*map(str, settings)]
            wanted.append(_Wanted(" ".join(words), path, specs, plays, settings, varies_committed))
    for unit in assignments:  # so that a bad value is refused before any host is contacted
        bare = Spec(Patches(), {rank.name: rank.launch for rank in unit.ranks})
        for setting in (setting for values in variations for setting in values):
            setting.applied_to(bare, unit.ranks, selection.project)
    return assignments, wanted


def _timed(unit: Assignment, project: Path, workload: Path | None) -> Assignment:
    """A rollout stops timing once it knows that nothing got much worse. Here all rounds count."""
    timing = unit.play.checks.performance
    wanted = {"enabled": True, "min_speedup": None, "samples": max(timing.samples, MOST_ROUNDS)}
    (unit,) = with_checks([unit], performance=timing.model_copy(update=wanted))
    path = workload or unit.play.workload
    return replace(unit, workload=checks.load_workload(project / path)) if path else unit
