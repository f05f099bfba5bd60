"""The live table: a line for each host, never more than fits the terminal."""

import threading
import time
from dataclasses import dataclass, field

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from sparkctl.api import Event
from sparkctl.cli.output import styled
from sparkctl.cli.views.report import VERDICT_STYLES, outcome_style
from sparkctl.report.summary import TONES
from sparkctl.text import counted, duration

_MARKS = {"pass": "+", "fail": "x", "inconclusive": "?", "skipped": "-"}
_OUTCOME_STYLES: dict[str, str] = {outcome: outcome_style(outcome) for outcome in TONES}
_UNDOING = "rolling back"
_WAITING = "waiting for its turn"


@dataclass
class _Row:
    step: str = ""
    text: str = ""
    since: float = field(default_factory=time.monotonic)
    checks: dict[str, str] = field(default_factory=dict)
    problem: Text | None = None
    undoing: bool = False

    @property
    def is_busy(self) -> bool:
        return self.step not in _OUTCOME_STYLES

    def follow(self, event: Event) -> None:
        line = event.text.partition("\n")[0]
        if event.kind == "verdict":
            self.checks[line.partition(":")[0]] = event.tag
        elif event.kind == "progress":
            self.text = line
        elif event.kind == "failure":
            self.problem = styled(line, "red")
        elif event.kind == "warning":
            self.problem = self.problem or styled(line, "yellow")
        else:
            self.step, self.text, self.since = event.tag, line, time.monotonic()
            self.undoing = self.is_busy and (self.undoing or event.tag in ("undo", "revert"))


class Board:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._unicode = console.encoding.startswith("utf")
        self._spinner = Spinner("dots" if self._unicode else "line")
        self._rows: dict[str, _Row] = {}
        self._in_waves = False
        self._lock = threading.Lock()

    def follow(self, event: Event) -> None:
        with self._lock:
            if event.kind == "step" and event.tag in ("baseline", "stage") and not self._in_waves:
                self._in_waves = True
                for row in self._rows.values():
                    if row.step == "plan":
                        row.step, row.text = "untouched", _WAITING
            for host in event.hosts:
                self._rows.setdefault(host, _Row()).follow(event)

    def render(self) -> Text:
        with self._lock:
            rows = list(self._rows.items())
            room = max(self._console.height - 3, 2)
            if sum(1 + bool(row.problem) for _, row in rows) > room:
                rows.sort(key=lambda item: (not item[1].is_busy, not item[1].problem))
            lines = self._lines(rows, room)
        for line in lines:
            line.expand_tabs()
            line.truncate(self._console.width - 1, overflow="ellipsis" if self._unicode else "crop")
        return Text("\n").join(lines)

    def _lines(self, rows: list[tuple[str, _Row]], room: int) -> list[Text]:
        width = max((len(host) for host, _ in rows), default=0)
        lines: list[Text] = []
        for shown, (host, row) in enumerate(rows):
            own = [self._line(host.ljust(width), row)]
            own += [Text("    ") + row.problem] if row.problem else []
            if len(lines) + len(own) > room:
                return [*lines, styled(f"  and {counted(len(rows) - shown, 'more host')}", "dim")]
            lines += own
        return lines

    def _line(self, host: str, row: _Row) -> Text:
        now = time.monotonic()
        line = styled(f"{self._spinner.render(now) if row.is_busy else ' '} ")
        line += styled(f"{host}  ", "bold")
        if row.undoing:
            line += styled(_UNDOING + ": " * (row.text != _UNDOING), "yellow")
        line += styled(row.text.removeprefix(_UNDOING), _OUTCOME_STYLES.get(row.step, ""))
        if row.is_busy:
            line += styled(f"  {duration(now - row.since)}", "dim")
        for check, outcome in row.checks.items():
            line += styled(f"  {_MARKS[outcome]} {check}", VERDICT_STYLES[outcome])
        return line


class LiveTable:
    """It leaves nothing on the screen that the report says again."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._board = Board(console)

    def show(self, event: Event) -> None:
        self._board.follow(event)
        if not event.hosts:
            self._console.print(styled(event.text, "" if event.kind == "note" else "yellow"))

    def start(self) -> None:
        """With a new `Live`, since a restarted one erases as many lines as it last had."""
        self._live = Live(
            console=self._console,
            get_renderable=self._board.render,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start()

    def stop(self) -> None:
        self._live.stop()
