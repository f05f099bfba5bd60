"""A run while it goes, on stderr: a live table on a terminal, and plain lines elsewhere."""

from collections.abc import Iterator
from contextlib import contextmanager

from sparkctl.api import Event, Interrupted
from sparkctl.cli.output import console, is_terminal, say, styled, write
from sparkctl.text import printable

_QUIET_STEPS = ("connect", "plan")


class View:
    """Plain lines."""

    def __init__(self, verbose: int, brief: bool) -> None:
        self._verbose, self._brief = verbose, brief

    def __call__(self, event: Event) -> None:
        chatter = self._brief or event.kind == "progress" or event.tag in _QUIET_STEPS
        if chatter and event.hosts and not self._verbose:
            return
        who = f"{', '.join(event.hosts)}: " if event.hosts else ""
        label = {"verdict": f"[{event.tag}] ", "warning": "warning: ", "failure": "failed: "}
        line = f"{event.at:7.1f}s  {who}{label.get(event.kind, '')}{event.text}\n"
        write(printable(line), stderr=True)

    @contextmanager
    def paused(self) -> Iterator[None]:
        yield


class _LiveView(View):
    """It leaves nothing on the screen that the report says again."""

    def __init__(self) -> None:
        from sparkctl.cli.views.board import Board

        self._console = console(stderr=True)
        self._board = Board(self._console)

    def __call__(self, event: Event) -> None:
        self._board.follow(event)
        if not event.hosts:
            self._console.print(styled(event.text, "yellow"))

    def start(self) -> None:
        """With a new `Live`, since a restarted one erases as many lines as it last had."""
        from rich.live import Live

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

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.stop()
        yield
        self.start()


@contextmanager
def watching(verbose: int, *, brief: bool = False) -> Iterator[View]:
    """`brief` is for commands so short that their report says it all."""
    try:
        if not verbose and is_terminal(stderr=True) and console(stderr=True).is_interactive:
            view = _LiveView()
            view.start()
            try:
                yield view
            finally:
                view.stop()
        else:
            yield View(verbose, brief)
    except Interrupted as interrupted:
        if any(host.outcome == "pending" for host in interrupted.report.hosts.values()):
            left = "A host with a pending change undoes it once its lease lapses."
            say(f"Interrupted. {left}", "yellow", stderr=True)
        raise
