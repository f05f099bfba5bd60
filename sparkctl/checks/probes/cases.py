"""Probes whose answer is yes or no. What the old server could do, the new one must."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from sparkctl.checks.answers import Answer
from sparkctl.checks.client import Request
from sparkctl.checks.failures import OutOfTime
from sparkctl.checks.verdict import (
    AS_BEFORE,
    NO_TIME,
    Record,
    Verdict,
    failed,
    one_line,
    passed,
    regressed,
    skipped,
)


@dataclass(frozen=True)
class Case:
    label: str
    """What is tried. Cases with one label try it in other words, and one success is enough."""
    requests: Sequence[Request]
    fault: Callable[..., str | None]
    """Takes an answer for each request, and says what is wrong with them."""
    certain: bool = False
    """No sound server has that fault, or fails at it. Passing does not prove the ability."""


class Result(Record):
    probe: str
    label: str
    fault: str = ""
    certain: bool = False
    answered: bool = True
    broke: bool = False
    """The server took a request, and then failed at it."""
    late: bool = False
    """The budget cut it off."""
    seconds: float = 0

    @property
    def works(self) -> bool:
        return not self.fault

    @property
    def is_surely_wrong(self) -> bool:
        return self.certain and (self.answered or self.broke) and not self.works


def result_of(probe: str, case: Case, answers: Sequence[Answer]) -> Result:
    failures = [answer.failure for answer in answers if answer.failure]
    failure = max(failures, key=lambda each: each.is_a_fault, default=None)
    fault = str(failure) if failure else case.fault(*answers) or ""
    return Result(
        probe=probe,
        label=case.label,
        fault=fault,
        certain=case.certain,
        answered=not failure,
        broke=bool(failure and failure.is_a_fault),
        late=isinstance(failure, OutOfTime),
        seconds=round(max(answer.reply.seconds for answer in answers), 2),
    )


def patience(before: float) -> float:
    """All the seconds that something could need, if it took that long on the old server."""
    return 3 * before + 5


def is_overdue(seconds: float, before: float) -> bool:
    return seconds > patience(before)


def judge_results(after: Sequence[Result], before: Sequence[Result]) -> Iterator[Verdict]:
    for probe in dict.fromkeys(result.probe for result in after):
        now = [result for result in after if result.probe == probe]
        then = [result for result in before if result.probe == probe]
        verdicts = {
            label: _judge_label(_labelled(label, now), _labelled(label, then))
            for label in dict.fromkeys(result.label for result in now)
        }
        telling = [result.label for result in now if not result.certain] or verdicts
        yield _first_objection([*verdicts.values()]) or _summed(
            probe, [verdicts[label] for label in dict.fromkeys(telling)]
        )


def _labelled(label: str, results: Sequence[Result]) -> list[Result]:
    return [result for result in results if result.label == label]


def _judge_label(now: Sequence[Result], then: Sequence[Result]) -> Verdict:
    probe, label = now[0].probe, now[0].label
    if certain := next((result for result in now if result.is_surely_wrong), None):
        summary = f"{label}: {certain.fault}"
        if any(result.is_surely_wrong for result in then):
            return failed(probe, summary).excused(AS_BEFORE)
        return regressed(probe, summary)
    for new, old in zip(now, then, strict=False):
        if new.broke and old.answered:
            return regressed(probe, f"{label}: {new.fault} (it got an answer before)")
    if any(result.works for result in now):
        return passed(probe, label)
    for new, old in zip(now, then, strict=False):
        if old.works and not new.late:
            return regressed(probe, f"{label}: {new.fault} (it worked before)")
        if old.works and is_overdue(new.seconds, old.seconds):
            took = f"no answer in {new.seconds:.0f} s (it took {old.seconds:.1f} s before)"
            return regressed(probe, f"{label}: {took}")
    late = any(result.late for result in now)
    return skipped(probe, NO_TIME if late else f"{label}: {now[0].fault}")


def _first_objection(verdicts: Sequence[Verdict]) -> Verdict | None:
    faults = [each for each in verdicts if each.blocking]
    faults = faults or [each for each in verdicts if each.objects]
    more = f", and {len(faults) - 1} more of its kind" if len(faults) > 1 else ""
    return faults[0].but(summary=faults[0].summary + more) if faults else None


def _summed(probe: str, verdicts: Sequence[Verdict]) -> Verdict:
    works = [each.summary for each in verdicts if each.outcome == "pass"]
    late = any(each.summary == NO_TIME for each in verdicts)
    if works:
        return passed(probe, "; ".join(works) + ("; no time for the rest" if late else ""))
    return skipped(probe, NO_TIME if late else f"not shown by this server: {verdicts[0].summary}")


def quoted(text: str) -> str:
    return f"'{one_line(text, 60)}'"
