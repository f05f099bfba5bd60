"""Shows what became of each patch set on an install."""

from collections.abc import Iterable, Mapping, Sequence
from textwrap import indent
from typing import TYPE_CHECKING

from sparkctl.cli.output import say, show
from sparkctl.cli.views.layout import show_columns, show_prose

if TYPE_CHECKING:
    from sparkctl.patching import Outcome

_STYLES = {"applies": "green", "upstream": "cyan", "not-applicable": "dim", "conflict": "red"}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def outcomes_json(outcomes: Sequence["Outcome"]) -> dict[str, dict[str, str]]:
    return {o.name: {"state": o.state, "detail": o.detail, "version": o.version} for o in outcomes}


def show_outcomes(outcomes: Sequence["Outcome"], margin: str = "") -> None:
    name_width = max((len(outcome.name) for outcome in outcomes), default=0)
    state_width = max((len(outcome.state) for outcome in outcomes), default=0)
    for outcome in outcomes:
        name, style = (f"{margin}{outcome.name:{name_width}}  ", ""), _STYLES[outcome.state]
        if outcome.state == "conflict":  # It quotes code, which wrapping would spoil.
            show([name, (outcome.state, style), ("\n" + indent(outcome.detail, f"{margin}  "), "")])
        else:
            show_prose([name, (f"{outcome.state:{state_width}}  ", style)], outcome.detail)


def show_off_record(paths: Iterable[str], margin: str = "") -> None:
    for path in paths:
        text = f"{path} differs from its wheel's RECORD, and is taken as the base"
        show_prose(margin, text, "yellow")


def show_matrix(by_version: Mapping[str, Sequence["Outcome"]]) -> None:
    """A row for each version, since there are more of those than of patch sets; then conflicts."""
    names = [outcome.name for outcome in next(iter(by_version.values()))]
    rows = [
        [(version, ""), *((outcome.state, _STYLES[outcome.state]) for outcome in outcomes)]
        for version, outcomes in by_version.items()
    ]
    show_columns(["vLLM", *names], rows)
    for version, outcomes in by_version.items():
        for outcome in outcomes:
            if outcome.state == "conflict":
                say(f"\nOn vLLM {version}:", "red")
                say(indent(outcome.detail, "  "))


def show_diff(diff: str) -> None:
    lines = diff.removesuffix("\n").split("\n")
    show((f"\n{line}", _DIFF_STYLES.get(line[:1], "")) for line in lines)
