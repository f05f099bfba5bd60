"""Shows a sequence of slow steps on stderr: live on a terminal, as plain lines elsewhere."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Group
from rich.live import Live
from rich.spinner import Spinner

from sparkctl.cli.output import console, say, styled
from sparkctl.sandbox.steps import Progress

_SECONDS_BETWEEN_PLAIN_DETAILS = 15


class _Plain:
    def __init__(self) -> None:
        self._spoke_at = time.monotonic()

    def step(self, title: str) -> None:
        self._spoke_at = time.monotonic()
        say(title, stderr=True)

    def detail(self, line: str) -> None:
        if time.monotonic() - self._spoke_at >= _SECONDS_BETWEEN_PLAIN_DETAILS:
            self.step(f"  {line[:100]}")


class _Terminal:
    def __init__(self) -> None:
        self.console = console(stderr=True)
        self._spinner = Spinner("dots")
        self._title = self._detail = ""
        self._began = time.monotonic()

    def step(self, title: str) -> None:
        self.finish()
        self._title, self._detail, self._began = title, "", time.monotonic()

    def detail(self, line: str) -> None:
        self._detail = line

    def finish(self) -> None:
        if self._title:
            self.console.print(styled("✓", "green"), styled(self._timed_title()))

    def __rich__(self) -> Group:
        self._spinner.update(text=styled(self._timed_title()))
        detail = styled(f"  {self._detail}", "dim")
        detail.truncate(self.console.width, overflow="ellipsis")
        return Group(self._spinner, detail) if self._title else Group()

    def _timed_title(self) -> str:
        return f"{self._title}  {time.monotonic() - self._began:.0f} s"


@contextmanager
def step_view() -> Iterator[Progress]:
    view = _Terminal()
    if not view.console.is_interactive:
        yield _Plain()
        return
    with Live(view, console=view.console, transient=True, refresh_per_second=8):
        yield view
    view.finish()
