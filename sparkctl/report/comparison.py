"""What `compare` found: in a sentence, as a plot, as Markdown, and as the winner's playbook."""

import math
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from sparkctl import __version__
from sparkctl.checks import Figure
from sparkctl.checks.comparison import Standing
from sparkctl.checks.verdict import percent
from sparkctl.deploy.results import Candidate, Reference, Report
from sparkctl.documents import Table, parse_yaml, read_text
from sparkctl.errors import Refused
from sparkctl.project.playbook import Play
from sparkctl.release.variations import Setting
from sparkctl.report.summary import Tone
from sparkctl.text import counted, printable

TONES: dict[Standing, Tone] = {
    "better": "good",
    "worse": "bad",
    "same": "idle",
    "mixed": "warn",
    "inconclusive": "warn",
    "broken": "bad",
}
MARKDOWN_OPENING = "<!-- sparkctl compare -->"
PLAYBOOK_OPENING = "# The winner of `sparkctl compare`"
_REACHES = (0.1, 0.2, 0.3, 0.5, 1.0)
_IS = {"same": "the same as", "better": "better than", "worse": "worse than"}


def sentence(report: Report) -> str:
    """The answer. It is empty if nothing was measured."""
    candidates = report.candidates
    if len(candidates) == 1 or report.winner:
        name = report.winner or next(iter(candidates))
        verdict, summary = candidates[name].verdict, candidates[name].summary
        standing = f"{_IS[verdict]} what is served" if verdict in _IS else verdict
        best = f"the best of {len(candidates)}, and " * (len(candidates) > 1)
        return f"{name} is {best}{standing}: {summary}"
    verdicts = [each.verdict for each in candidates.values()]
    tally = ", ".join(f"{verdicts.count(each)} {each}" for each in dict.fromkeys(verdicts))
    return tally and f"No candidate is shown to be better than what is served: {tally}"


def drift_text(reference: Reference) -> str:
    if not reference.drift:
        return "The reference was not timed twice, so drift would not show."
    most = max(reference.drift, key=lambda each: abs(each.change))
    return (
        f"The reference was measured {reference.measurements} times. From the first to the last, "
        f"what moved most was its {most.name}: {change_text(most)}."
    )


def change_text(figure: Figure) -> str:
    return percent(figure.change) + f" ({figure.row.note})" * (figure.low != figure.high)


def tone_of(figure: Figure, candidate: Candidate) -> Tone:
    if figure.name in candidate.gains:
        return "good"
    return "bad" if figure.name in candidate.losses else "idle"


@dataclass(frozen=True)
class Axis:
    """One for all the plots of a page, so that they can be compared by eye."""

    reach: float

    @classmethod
    def of(cls, candidates: Iterable[Candidate]) -> "Axis":
        figures = [it for each in candidates for it in each.figures if it.name != "load time"]
        farthest = max((max(-it.low, it.high) for it in figures), default=0)
        return cls(next((reach for reach in _REACHES if reach >= farthest), _REACHES[-1]))

    @property
    def ticks(self) -> list[float]:
        return [self.reach * step / 2 for step in range(-2, 3)]

    def at(self, change: float) -> float:
        """In percent of the plot's width. What lies beyond it is at its edge."""
        return round(50 + 50 * math.copysign(min(abs(change) / self.reach, 1), change), 2)


def to_markdown(report: Report) -> str:
    lines = [MARKDOWN_OPENING, f"**{_escaped(sentence(report))}**"]
    for name, candidate in report.candidates.items():
        lines += ["", f"### {_escaped(name)}: {candidate.verdict}", "", _escaped(candidate.summary)]
        figures = [
            (*each.row.cells()[:3], change_text(each), _mark(each, candidate))
            for each in candidate.figures
        ]
        lines += _table(("", "Reference", "Candidate", "Change (95% interval)", ""), figures)
        changed = [
            (key, it.before or "-", it.after or "-") for key, it in candidate.differences.items()
        ]
        before = report.references[candidate.host].release
        titles = ("Differs in", f"Reference {before}", f"Candidate {candidate.release or ''}")
        lines += _table(titles, changed)
        checked = ", ".join(f"{each.check}: {each.outcome}" for each in candidate.checks)
        measured = f"{counted(candidate.starts, 'start')} on {candidate.host}"
        lines += ["", _escaped(f"{measured}. Checks: {checked or 'none'}.")]
    for host, reference in report.references.items():
        version = report.hosts[host].vllm_version
        about = f"{reference.hardware}; vLLM {version}. {drift_text(reference)}"
        lines += ["", f"### The reference on {_escaped(host)}: {reference.release}", ""]
        lines += [_escaped(about), *_table(("Key", "Value"), [*reference.parts.items()])]
    return "\n".join([*lines, "", f"Measured by sparkctl {__version__}.", ""])


def winner_playbook(report: Report, *, project: Path = Path()) -> str:
    """The playbook that the winner came from, with its values of `--vary` in its play."""
    if not report.winner:
        raise Refused("no candidate is better than what is served, so there is no winner to write")
    winner = report.candidates[report.winner]
    if not winner.playbook:
        raise Refused(f"there is no playbook that {report.winner} could be put in")
    if winner.unmeasured:
        keys = ", ".join(winner.unmeasured)
        raise Refused(f"the winner is not written: {winner.playbook} differs from it in {keys}")
    path = Path(winner.playbook)
    title = f"{PLAYBOOK_OPENING}: {_one_line(report.winner)}\n"
    if not winner.settings:
        return title + read_text(path)
    plays = []
    for play in parse_yaml(read_text(path), str(path)):
        play = _plain(play)
        is_measured = winner.play in (None, Play.model_validate({"hosts": play["hosts"]}).pattern)
        for key, value in winner.settings.items() if is_measured else ():
            if key.startswith("files.") and value not in ("", key.removeprefix("files.")):
                raise Refused(f"the winner is not written: copy {value} to {key.partition('.')[2]}")
            play = Setting(key, value).in_play(play, project)
        plays.append(play)
    return title + yaml.safe_dump(plays, sort_keys=False, allow_unicode=True, width=sys.maxsize)


def _plain(value: Any, key: str = "") -> Any:
    """A variable, or a number such as the revision 0123, stays the text that was typed."""
    if isinstance(value, Table):
        typed = value.as_written()

        def is_text(name: str) -> bool:
            is_number = type(value[name]) in (int, float)
            return key == "env" or (key == "args" and is_number and typed[name] != str(value[name]))

        return {it: typed[it] if is_text(it) else _plain(value[it], it) for it in value}
    return [*map(_plain, value)] if isinstance(value, list) else value


def _mark(figure: Figure, candidate: Candidate) -> str:
    return {"good": "better", "bad": "worse"}.get(tone_of(figure, candidate), "")


def _table(header: tuple[str, ...], rows: Sequence[Sequence[str]]) -> list[str]:
    lines = [f"| {' | '.join(map(_escaped, row))} |" for row in (header, *rows)]
    return ["", lines[0], "|---" * len(header) + "|", *lines[1:]] if rows else []


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~@#$])", r"\\\1", _one_line(text))


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())
