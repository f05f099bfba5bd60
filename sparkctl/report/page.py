"""A run as one web page, with no script and nothing to fetch."""

import time
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from sparkctl import __version__
from sparkctl.checks import Verdict
from sparkctl.checks.causes import split_prefix
from sparkctl.deploy.results import HostReport, Report
from sparkctl.report import likeness, wording
from sparkctl.report.diffs import files_in
from sparkctl.report.excerpt import excerpt_of
from sparkctl.report.timeline import PHASES, tracks_of
from sparkctl.text import counted, printable

if TYPE_CHECKING:
    from jinja2 import Template

_TICK_STEPS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
_MOST_TICKS = 7


@dataclass(frozen=True)
class Group:
    names: list[str]
    host: HostReport
    """The first of them."""
    anchor: str


def to_html(report: Report) -> str:
    hosts = _groups(report, likeness.grouped(report, likeness.everything), "host")
    changes = _groups(report, likeness.grouped(report, likeness.change), "change")
    changes.sort(key=lambda group: group.host.target is not None)  # conflicts first
    troubles = _groups(report, likeness.grouped(report, likeness.problems), "trouble")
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


def _groups(report: Report, groups: list[list[str]], prefix: str) -> list[Group]:
    return [Group(names, report.hosts[names[0]], f"{prefix}-{n}") for n, names in enumerate(groups)]


def _urgency(host: HostReport) -> tuple[bool, bool, bool]:
    return host.outcome not in wording.NEXT_STEPS, not host.problems, host.outcome == "untouched"


def _ticks(seconds: float) -> dict[float, str]:
    hours = 3600 * (1 + int(seconds / _MOST_TICKS / 3600))
    step = next((step for step in _TICK_STEPS if seconds / step <= _MOST_TICKS), hours)
    unit, size = ("h", 3600) if step >= 3600 else ("min", 60) if step >= 60 else ("s", 1)
    times = [n * step for n in range(1, _MOST_TICKS + 1) if n * step < seconds * 0.97]
    return {0: "0", **{at: f"{at / size:g} {unit}" for at in times}}


def _verdict_tone(verdict: Verdict) -> wording.Tone:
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
        counted=counted, duration=wording.duration, spelt=wording.spelt, tone=_verdict_tone
    )
    environment.filters["unprefixed"] = lambda line: split_prefix(line)[1]
    environment.globals.update(
        excerpt_of=excerpt_of, files_in=files_in, version=__version__, wording=wording
    )
    return environment.get_template("page.html")
