"""What a check concludes."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from sparkctl.agent.redaction import redact
from sparkctl.text import printable

Outcome = Literal["pass", "fail", "inconclusive", "skipped"]


class Record(BaseModel):
    """Is stored on hosts, so it ignores what other releases of sparkctl have added."""

    model_config = ConfigDict(frozen=True, extra="ignore")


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
            change = f"{round(100 * (self.after / self.before - 1)):+}%"
        return self.name, self._shown(self.before), self._shown(self.after), change, self.note

    def _shown(self, value: float | None) -> str:
        if value is None:
            return "-"
        figure = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        return f"{figure} {self.unit}".rstrip()


class Verdict(Record):
    check: str
    outcome: Outcome
    summary: str
    numbers: dict[str, float] = {}
    blocking: bool = False
    """Whether it stands in the release's way. A failure that does not is a warning."""
    hint: str = ""
    rows: tuple[Row, ...] = ()

    @property
    def warning(self) -> bool:
        return self.outcome in ("fail", "inconclusive") and not self.blocking

    def excused(self, reason: str) -> "Verdict":
        """The same outcome, as a warning."""
        changes = {"blocking": False, "summary": f"{self.summary} ({reason})", "hint": ""}
        return self.model_copy(update=changes)

    def showing(self, numbers: dict[str, float | None], *rows: Row) -> "Verdict":
        known = {name: round(value, 4) for name, value in numbers.items() if value is not None}
        return self.model_copy(update={"numbers": known, "rows": rows})


AS_BEFORE = "as before this release"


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


def inconclusive(check: str, summary: str, hint: str = "") -> Verdict:
    return Verdict(check=check, outcome="inconclusive", summary=summary, blocking=True, hint=hint)
