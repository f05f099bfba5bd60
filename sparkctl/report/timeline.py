"""What each host was doing when, from a run's events."""

from dataclasses import dataclass, field

from sparkctl.deploy.results import Event, Report

_PHASES = {
    "prepare": ("connect", "plan", "build", "verify", "stage"),
    "baseline": ("baseline",),
    "restart": ("before_stop", "drain", "stop", "swap", "start"),
    "check": ("check", "trace"),
    "commit": ("commit", "after_commit"),
    "undo": ("undo", "revert", "recover"),
}
PHASES = tuple(_PHASES)
_PHASE_OF = {step: phase for phase, steps in _PHASES.items() for step in steps}


@dataclass
class Span:
    """Steps of one phase that follow each other."""

    phase: str
    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start


@dataclass
class Track:
    spans: list[Span] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    _reverting: bool = False

    def seconds_by_phase(self) -> dict[str, float]:
        totals: dict[str, float] = {}
        for span in self.spans:
            totals[span.phase] = totals.get(span.phase, 0) + span.seconds
        return totals

    def follow(self, event: Event, latest_end: float) -> None:
        self.events.append(event)
        last = self.spans[-1] if self.spans else None
        if last and event.kind in ("step", "outcome"):
            last.end = min(last.end, event.at)
        if event.kind != "step":
            return
        self._reverting |= event.tag == "revert"
        phase = "undo" if self._reverting else _PHASE_OF.get(event.tag, "prepare")
        if last and (last.phase, last.end) == (phase, event.at):
            last.end = latest_end
        else:
            self.spans.append(Span(phase, event.at, max(latest_end, event.at)))


def tracks_of(report: Report) -> dict[str, Track]:
    planned = _end_of_planning(report)
    tracks = {name: Track() for name in report.hosts}
    for event in report.events:
        for name in tracks.keys() & event.hosts:
            tracks[name].follow(event, planned if event.tag == "plan" else report.seconds)
    return tracks


def _end_of_planning(report: Report) -> float:
    """No event tells it: a host that is planned just waits for its wave."""
    steps = [event for event in report.events if event.kind == "step"]
    last = max((n for n, event in enumerate(steps) if event.tag == "plan"), default=len(steps))
    return steps[last + 1].at if last + 1 < len(steps) else report.seconds
