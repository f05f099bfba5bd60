"""A run as one web page, with no script and nothing to fetch."""

import re
import time
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Literal

from sparkctl import __version__
from sparkctl.checks import Verdict
from sparkctl.checks.causes import split_prefix
from sparkctl.checks.verdict import percent
from sparkctl.deploy.results import HostReport, Report
from sparkctl.report import comparison, summary
from sparkctl.report.summary import excerpt_of
from sparkctl.report.timeline import PHASES, tracks_of
from sparkctl.text import counted, duration, printable

if TYPE_CHECKING:
    from jinja2 import Template

_TICK_STEPS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
_MAX_TICKS = 7
_LineKind = Literal["same", "added", "removed", "note"]
_HEADER = re.compile(r'diff --git "?a/(.*?)"? "?b/\1"?')
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")


@dataclass(frozen=True)
class HostGroup:
    names: list[str]
    host: HostReport
    """The first of them."""
    anchor: str


def to_html(report: Report) -> str:
    hosts = _groups(report, summary.group_hosts(report, summary.by_everything), "host")
    changes = _groups(report, summary.group_hosts(report, summary.by_change), "change")
    changes.sort(key=lambda group: group.host.target is not None)  # conflicts first
    troubles = _groups(report, summary.group_hosts(report, summary.by_problems), "trouble")
    tracks = tracks_of(report)
    phases = {span.phase for track in tracks.values() for span in track.spans}
    page = _template().render(
        report=report,
        started=time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(report.started_at)),
        hosts=sorted(hosts, key=lambda group: _urgency(group.host)),
        anchors={name: group.anchor for group in hosts for name in group.names},
        changes=[group for group in changes if group.host.patchsets or group.host.files],
        troubles=[group for group in troubles if group.host.problems],
        tracks=tracks,
        phases=[phase for phase in PHASES if phase in phases],
        ticks=_ticks(report.seconds),
    )
    return printable(page)


def _groups(report: Report, groups: list[list[str]], prefix: str) -> list[HostGroup]:
    return [
        HostGroup(names, report.hosts[names[0]], f"{prefix}-{n}") for n, names in enumerate(groups)
    ]


def _urgency(host: HostReport) -> tuple[bool, bool, bool]:
    return host.outcome not in summary.NEXT_STEPS, not host.problems, host.outcome == "untouched"


def _ticks(seconds: float) -> dict[float, str]:
    hours = 3600 * (1 + int(seconds / _MAX_TICKS / 3600))
    step = next((step for step in _TICK_STEPS if seconds / step <= _MAX_TICKS), hours)
    unit, size = ("h", 3600) if step >= 3600 else ("min", 60) if step >= 60 else ("s", 1)
    times = [n * step for n in range(1, _MAX_TICKS + 1) if n * step < seconds * 0.97]
    return {0: "0", **{at: f"{at / size:g} {unit}" for at in times}}


def _verdict_tone(verdict: Verdict) -> summary.Tone:
    if verdict.warning:
        return "warn"
    return "bad" if verdict.blocking else "good" if verdict.outcome == "pass" else "idle"


@cache
def _template() -> "Template":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sparkctl.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        counted=counted,
        duration=duration,
        outcome_text=summary.outcome_text,
        percent=percent,
        tone=_verdict_tone,
    )
    environment.filters["unprefixed"] = lambda line: split_prefix(line)[1]
    environment.globals.update(
        comparison=comparison,
        excerpt_of=excerpt_of,
        files_in=files_in,
        version=__version__,
        summary=summary,
    )
    return environment.get_template("page.html")


@dataclass(frozen=True)
class DiffLine:
    kind: _LineKind
    text: str
    old: int | None = None
    new: int | None = None


@dataclass
class NumberedDiff:
    lines: list[DiffLine] = field(default_factory=list)
    _old: int = 0
    _new: int = 0
    _in_hunks: bool = False

    def count(self, kind: str) -> int:
        return sum(line.kind == kind for line in self.lines)

    def read(self, text: str) -> None:
        if hunk := _HUNK.match(text):
            self._old, self._new, self._in_hunks = int(hunk[1]), int(hunk[2]), True
        if hunk or text.startswith(("\\", "Binary files ")):
            self.lines.append(DiffLine("note", text))
        elif self._in_hunks:
            old = None if text[:1] == "+" else self._old
            new = None if text[:1] == "-" else self._new
            kind: _LineKind = "added" if old is None else "removed" if new is None else "same"
            self.lines.append(DiffLine(kind, text, old, new))
            self._old += old is not None
            self._new += new is not None


def files_in(diff: str) -> dict[str, NumberedDiff]:
    files: dict[str, NumberedDiff] = {}
    current = NumberedDiff()
    for text in diff.removesuffix("\n").split("\n"):
        if header := _HEADER.fullmatch(text):
            current = files[header[1].replace('\\"', '"')] = NumberedDiff()
        else:
            current.read(text)
    return files
