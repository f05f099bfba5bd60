"""What a check concludes."""

from collections.abc import Callable, Collection, Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict

from sparkctl.agent.redaction import redact
from sparkctl.text import printable

Outcome = Literal["pass", "fail", "inconclusive", "skipped"]
AS_BEFORE = "as before this release"
ACCEPTED = "accepted"
NO_TIME = "no time within checks.budget"


class Record(BaseModel):
    """Is stored on hosts, so it ignores what other releases of sparkctl have added."""

    model_config = ConfigDict(frozen=True, extra="ignore", defer_build=True)


class Row(Record):
    """One line of the before and after table."""

    name: str
    before: float | None
    after: float | None
    unit: str = ""
    note: str = ""

    def cells(self) -> tuple[str, str, str, str, str]:
        """Name, before, after, change and note, ready to print."""
        change = ""
        if self.before and self.after is not None:
            change = percent(self.after / self.before - 1)
        return self.name, self._shown(self.before), self._shown(self.after), change, self.note

    def _shown(self, value: float | None) -> str:
        if value is None:
            return "-"
        figure = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        return f"{figure} {self.unit}".rstrip()


class Example(Record):
    """A request of the workload that got worse."""

    source: str
    """Its file and line."""
    problem: str
    before: str
    after: str
    prompt: str = ""
    """Only under `keep_prompts`."""


class Verdict(Record):
    """On a check, such as `output`, or on one of its probes, such as `output.tools`."""

    check: str
    outcome: Outcome
    summary: str
    numbers: dict[str, float] = {}
    blocking: bool = False
    """Whether it stands in the release's way. A failure that does not is a warning."""
    hint: str = ""
    rows: tuple[Row, ...] = ()
    examples: tuple[Example, ...] = ()
    probes: tuple["Verdict", ...] = ()
    regression: bool = False
    """It failed by comparison with the baseline, and not by a fixed standard."""
    provisional: bool = False
    """One unlucky start of the server may explain it."""

    @property
    def objects(self) -> bool:
        return self.outcome in ("fail", "inconclusive")

    @property
    def warning(self) -> bool:
        return self.objects and not self.blocking

    @property
    def accepted(self) -> bool:
        return self.warning and self.summary.endswith(f" ({ACCEPTED})")

    @property
    def parts(self) -> tuple["Verdict", ...]:
        """Its probes. A check that has none is its own."""
        return self.probes or (self,)

    def is_among(self, names: Collection[str]) -> bool:
        return self.check in names or check_of(self.check) in names

    def but(self, **changes: object) -> "Verdict":
        return self.model_copy(update=changes)

    def excused(self, reason: str) -> "Verdict":
        """The same outcome, as a warning."""
        summary = f"{self.summary} ({reason})"
        return self.but(blocking=False, provisional=False, summary=summary, hint="")

    def showing(self, numbers: dict[str, float | None], *rows: Row) -> "Verdict":
        known = {name: round(value, 4) for name, value in numbers.items() if value is not None}
        return self.but(numbers=known, rows=rows)

    def redacted(self, hide: Callable[[str], str]) -> "Verdict":
        """With `hide` applied to all text that came from a server or a user."""
        examples = tuple(
            Example(**{field: hide(text) for field, text in example}) for example in self.examples
        )
        probes = tuple(probe.redacted(hide) for probe in self.probes)
        texts = {"summary": hide(self.summary), "hint": hide(self.hint)}
        return self.but(**texts, examples=examples, probes=probes)


def check_of(probe: str) -> str:
    return probe.partition(".")[0]


def by_check(probes: Sequence[Verdict]) -> list[Verdict]:
    """One verdict a check, with its probes inside."""
    grouped: dict[str, list[Verdict]] = {}
    for probe in probes:
        grouped.setdefault(check_of(probe.check), []).append(probe)
    return [_combined(check, parts) for check, parts in grouped.items()]


def _combined(check: str, probes: Sequence[Verdict]) -> Verdict:
    if [probe.check for probe in probes] == [check]:
        return probes[0]
    blocking = [probe for probe in probes if probe.blocking]
    objections = blocking or [probe for probe in probes if probe.objects]
    passes = [probe for probe in probes if probe.outcome == "pass"]
    untried = [probe for probe in probes if probe.outcome == "skipped"]
    outcome: Outcome = "pass" if passes else "skipped"
    if objections:
        outcome = "fail" if any(each.outcome == "fail" for each in objections) else "inconclusive"
        parts = [*dict.fromkeys(probe.summary for probe in objections)]
    else:
        parts = _listed("passed", passes)
        parts += _listed("skipped", [probe for probe in untried if probe.summary != NO_TIME])
    parts += _listed("no time for", [probe for probe in untried if probe.summary == NO_TIME])
    if not (objections or passes):
        parts = [*dict.fromkeys(probe.summary for probe in untried)]
    hints = [*dict.fromkeys(probe.hint for probe in blocking if probe.hint)]
    if blocking:
        options = " ".join(f"--accept {probe.check}" for probe in blocking)
        hints.append(f"To let that through, roll out with {options}.")
    return Verdict(
        check=check,
        outcome=outcome,
        summary="; ".join(parts),
        numbers={name: value for probe in probes for name, value in probe.numbers.items()},
        blocking=bool(blocking),
        hint=" ".join(hints),
        rows=tuple(row for probe in probes for row in probe.rows),
        examples=tuple(example for probe in probes for example in probe.examples),
        probes=tuple(probes),
    )


def _listed(title: str, probes: Sequence[Verdict]) -> list[str]:
    names = ", ".join(probe.check.rpartition(".")[2] for probe in probes)
    return [f"{title}: {names}"] if probes else []


def percent(fraction: float) -> str:
    return f"{round(100 * fraction):+}%"


def basis(before: Record | None) -> str:
    """How a summary ends when there was nothing to compare with."""
    return "" if before else " (no baseline, so judged on absolute criteria)"


def one_line(text: str, width: int = 200) -> str:
    """Text from a server, made fit for a summary. A key that is cut in two can't be redacted."""
    words = " ".join(redact(printable(text)).split())
    if len(words) <= width:
        return words
    return (words[: width + 1].rpartition(" ")[0] or words[:width]) + "..."


def passed(check: str, summary: str) -> Verdict:
    return Verdict(check=check, outcome="pass", summary=summary)


def skipped(check: str, summary: str) -> Verdict:
    return Verdict(check=check, outcome="skipped", summary=summary)


def failed(check: str, summary: str, hint: str = "") -> Verdict:
    return Verdict(check=check, outcome="fail", summary=summary, blocking=True, hint=hint)


def regressed(check: str, summary: str, hint: str = "") -> Verdict:
    return failed(check, summary, hint).but(regression=True)


def inconclusive(check: str, summary: str, hint: str = "") -> Verdict:
    return Verdict(check=check, outcome="inconclusive", summary=summary, blocking=True, hint=hint)
