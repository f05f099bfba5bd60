"""A run while it goes, on stderr: a live table on a terminal, and plain lines elsewhere."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sparkctl.api import Event
from sparkctl.cli.output import console, say, styled
from sparkctl.cli.views.verdicts import STYLES
from sparkctl.text import printable

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.text import Text

OUTCOME_STYLES = {
    "untouched": "dim",
    "unchanged": "green",
    "would-change": "cyan",
    "committed": "green",
    "verified": "green",
    "rolled-back": "yellow",
    "refused": "red",
    "failed": "red",
    "needs-attention": "bold red",
    "unknown": "bold red",
}
_MARKS = {"pass": "+", "fail": "x", "inconclusive": "?", "skipped": "-"}
_QUIET_STEPS = ("connect", "plan")


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest:02} s" if minutes else f"{seconds:.1f} s"


class View:
    """Plain lines."""

    def __init__(self, verbose: int, brief: bool) -> None:
        self._verbose, self._brief = verbose, brief

    def __call__(self, event: Event) -> None:
        chatter = self._brief or event.kind == "progress" or event.tag in _QUIET_STEPS
        if chatter and not self._verbose:
            return
        who = f"{', '.join(event.hosts)}: " if event.hosts else ""
        label = {"verdict": f"[{event.tag}] ", "warning": "warning: ", "failure": "failed: "}
        line = f"{event.at:7.1f}s  {who}{label.get(event.kind, '')}{event.text}"
        with suppress(OSError):  # a reader that has gone must not stop a rollout in mid-change
            print(printable(line), file=sys.stderr, flush=True)

    @contextmanager
    def paused(self) -> Iterator[None]:
        yield


@dataclass
class _Row:
    step: str = ""
    text: str = ""
    since: float = field(default_factory=time.monotonic)
    checks: dict[str, str] = field(default_factory=dict)

    @property
    def is_busy(self) -> bool:
        return self.step not in OUTCOME_STYLES


class _LiveView(View):
    def __init__(self, verbose: int, brief: bool) -> None:
        from rich.live import Live
        from rich.spinner import Spinner

        super().__init__(verbose, brief)
        self._rows: dict[str, _Row] = {}
        self._lock = threading.Lock()
        self._console = console(stderr=True)
        self._spinner = Spinner("dots" if self._console.encoding.startswith("utf") else "line")
        self.live = Live(
            console=self._console,
            get_renderable=self._render,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def __call__(self, event: Event) -> None:
        with self._lock:
            for host in event.hosts:
                _update(self._rows.setdefault(host, _Row()), event)
        if event.kind in ("warning", "failure") and not self._brief:
            who = f"{', '.join(event.hosts)}: " if event.hosts else ""
            style = "red" if event.kind == "failure" else "yellow"
            with suppress(OSError):
                self._console.print(styled(who + event.text, style))

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.live.stop()
        yield
        self.live.start()

    def _render(self) -> "RenderableType":
        from rich.table import Table

        table = Table.grid(padding=(0, 1))
        with self._lock:
            rows = list(self._rows.items())
            room = max(self._console.height - 4, 3)
            if len(rows) > room:
                rows.sort(key=lambda item: (not item[1].is_busy, -item[1].since))
            for host, row in rows[:room]:
                table.add_row(*self._cells(host, row))
        if len(rows) > room:
            table.add_row("", styled(f"and {len(rows) - room} more", "dim"))
        return table

    def _cells(self, host: str, row: _Row) -> list["RenderableType"]:
        marks: Text = styled("")
        for check, outcome in row.checks.items():
            marks += styled(f" {_MARKS[outcome]}{check}", STYLES[outcome])
        return [
            self._spinner if row.is_busy else " ",
            styled(host, "bold"),
            styled(row.text, OUTCOME_STYLES.get(row.step, "")),
            styled(duration(time.monotonic() - row.since) if row.is_busy else "", "dim"),
            marks,
        ]


def _update(row: _Row, event: Event) -> None:
    if event.kind == "verdict":
        row.checks[event.text.partition(":")[0]] = event.tag
    elif event.kind == "progress":
        row.text = event.text
    elif event.kind in ("step", "outcome"):
        row.step, row.text, row.since = event.tag, event.text, time.monotonic()


@contextmanager
def watching(verbose: int, *, brief: bool = False) -> Iterator[View]:
    """`brief` is for commands so short that their report says it all."""
    try:
        if console(stderr=True).is_interactive and sys.stderr.isatty() and not verbose:
            view = _LiveView(verbose, brief)
            with view.live:
                yield view
        else:
            yield View(verbose, brief)
    except KeyboardInterrupt:
        if not brief:
            left = "A host with a pending change undoes it once its lease lapses"
            say(f"\nInterrupted. {left}; `sparkctl status` tells.", "yellow", stderr=True)
        raise
