"""Shows what became of each patch set on an install."""

from collections.abc import Mapping, Sequence
from textwrap import indent
from typing import TYPE_CHECKING

from sparkctl.cli.output import console, say, styled

if TYPE_CHECKING:
    from sparkctl.patching import Outcome

_STYLES = {"applies": "green", "upstream": "cyan", "not-applicable": "dim", "conflict": "red"}
_STATE_WIDTH = max(map(len, _STYLES))
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def outcomes_json(outcomes: Sequence["Outcome"]) -> dict[str, dict[str, str]]:
    return {o.name: {"state": o.state, "detail": o.detail, "version": o.version} for o in outcomes}


def show_outcomes(outcomes: Sequence["Outcome"], margin: str = "") -> None:
    width = max((len(outcome.name) for outcome in outcomes), default=0)
    for outcome in outcomes:
        line = styled(f"{margin}{outcome.name:{width}}  ")
        line += styled(outcome.state, _STYLES[outcome.state])
        if outcome.state == "conflict":
            line += styled("\n" + indent(outcome.detail, f"{margin}  "))
        else:
            line += styled(" " * (_STATE_WIDTH - len(outcome.state) + 2) + outcome.detail)
        console().print(line, soft_wrap=outcome.state == "conflict" or not console().is_terminal)


def show_matrix(by_version: Mapping[str, Sequence["Outcome"]]) -> None:
    """A row for each version, since there are more of those than of patch sets; then conflicts."""
    first = max(map(len, ["vLLM", *by_version]))
    names = [outcome.name for outcome in next(iter(by_version.values()))]
    widths = [max(len(name), _STATE_WIDTH) for name in names]
    header = "  ".join(map(str.ljust, ["vLLM", *names], [first, *widths]))
    say(header.rstrip(), "bold")
    for version, outcomes in by_version.items():
        row = styled(version.ljust(first))
        for outcome, width in zip(outcomes, widths, strict=True):
            row += styled(f"  {outcome.state:{width}}", _STYLES[outcome.state])
        row.rstrip()
        console().print(row, soft_wrap=True)
    for version, outcomes in by_version.items():
        for outcome in outcomes:
            if outcome.state == "conflict":
                say(f"\nOn vLLM {version}:", "red")
                say(indent(outcome.detail, "  "))


def show_diff(diff: str) -> None:
    text = styled("")
    for line in diff.removesuffix("\n").split("\n"):
        text += styled(f"\n{line}", _DIFF_STYLES.get(line[:1], ""))
    console().print(text, soft_wrap=True)
