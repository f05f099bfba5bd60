"""A run while it goes, on stderr: a live table on a terminal, and plain lines elsewhere."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Protocol

from sparkctl.api import Event, Interrupted
from sparkctl.cli.output import console, is_terminal, say, write
from sparkctl.text import printable

_QUIET_STEPS = ("connect", "plan")


class Display(Protocol):
    def start(self) -> None: ...

    def show(self, event: Event) -> None: ...

    def stop(self) -> None: ...


@dataclass(frozen=True)
class PlainLines:
    verbose: int
    brief: bool

    def start(self) -> None:
        pass

    def show(self, event: Event) -> None:
        routine = self.brief or event.kind == "progress" or event.tag in _QUIET_STEPS
        if routine and event.hosts and not self.verbose:
            return
        who = f"{', '.join(event.hosts)}: " if event.hosts else ""
        label = {"verdict": f"[{event.tag}] ", "warning": "warning: ", "failure": "failed: "}
        line = f"{event.at:7.1f}s  {who}{label.get(event.kind, '')}{event.text}\n"
        write(printable(line), stderr=True)

    def stop(self) -> None:
        pass


class View:
    """A run's observer. It only queues each event, and a thread of its own shows them.

    Writing can block for any length of time, after Ctrl-S or into a pager. If the run waited for
    that, a host could stay stopped just as long.
    """

    def __init__(self, display: Display) -> None:
        self._display = display
        self._events: SimpleQueue[Event | None] = SimpleQueue()

    def __call__(self, event: Event) -> None:
        self._events.put(event)

    def start(self) -> None:
        self._writer = threading.Thread(target=self._show_events, daemon=True)
        self._writer.start()

    def stop(self) -> None:
        """Waits until all has been shown."""
        self._events.put(None)
        self._writer.join()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Frees the terminal for a question."""
        self.stop()
        try:
            yield
        finally:
            self.start()

    def _show_events(self) -> None:
        self._display.start()
        try:
            while event := self._events.get():
                self._display.show(event)
        finally:
            self._display.stop()


@contextmanager
def watching(verbose: int, *, brief: bool = False) -> Iterator[View]:
    """`brief` is for commands so short that their report says it all."""
    view = View(_display(verbose, brief))
    view.start()
    try:
        try:
            yield view
        finally:
            view.stop()
    except Interrupted as interrupted:
        if any(host.outcome == "pending" for host in interrupted.report.hosts.values()):
            left = "A host with a pending change undoes it once its lease lapses."
            say(f"Interrupted. {left}", "yellow", stderr=True)
        raise


def _display(verbose: int, brief: bool) -> Display:
    if verbose or not is_terminal(stderr=True) or not console(stderr=True).is_interactive:
        return PlainLines(verbose, brief)
    from sparkctl.cli.views.live import LiveTable  # Only a terminal needs rich.

    return LiveTable(console(stderr=True))
