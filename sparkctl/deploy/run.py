"""One invocation: its identity, its report, and the signal to give up."""

import getpass
import os
import secrets
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from sparkctl.agent.redaction import redact
from sparkctl.deploy.results import Event, EventKind, HostReport, Outcome, Problem, Report
from sparkctl.errors import Exit, SparkctlError
from sparkctl.project.selection import Selection

Observer = Callable[[Event], None]
DEFAULT_FORKS = 64


class Cancelled(SparkctlError):
    """The unit did nothing wrong, and gives up its change all the same."""


class Run:
    def __init__(
        self, command: str, selection: Selection, observer: Observer | None = None
    ) -> None:
        self.id = secrets.token_hex(6)
        self.selection = selection
        self.forks = selection.forks or DEFAULT_FORKS
        self.secrets: set[str] = set()
        self.report = Report(command=command, id=self.id, by=_operator(), started_at=time.time())
        self._observer = observer
        self._began = time.monotonic()
        self._emitting = threading.RLock()
        self._cancelled = ""
        self._abandoned = False
        self.interrupted = False

    def add_host(self, host: str, host_secrets: Iterable[str]) -> HostReport:
        self.secrets.update(host_secrets)
        return self.report.hosts.setdefault(host, HostReport())

    def redact(self, text: str) -> str:
        return redact(text, self.secrets)

    def emit(self, hosts: Sequence[str], kind: EventKind, text: str, tag: str = "") -> None:
        with self._emitting:
            event = Event(self._elapsed(), tuple(hosts), kind, self.redact(text), tag)
            if kind != "progress":
                self.report.events.append(event)
            if self._observer:
                self._observer(event)

    def warn(self, hosts: Sequence[str], text: str) -> None:
        for host in hosts:
            self.report.hosts[host].warnings.append(self.redact(text))
        self.emit(hosts, "warning", text)

    def record_error(self, host: str, step: str, error: SparkctlError) -> None:
        step = "bug" if error.exit_code == Exit.BUG else step
        problem = Problem(step, self.redact(error.message), self.redact(error.hint))
        self.report.hosts[host].problems.append(problem)
        self.emit([host], "failure", problem.message.partition("\n")[0], step)

    def conclude(self, hosts: Sequence[str], outcome: Outcome) -> None:
        for host in hosts:
            self.report.hosts[host].outcome = outcome
        self.emit(hosts, "outcome", outcome.replace("-", " "), outcome)

    def finish(self) -> Report:
        self.report.seconds = self._elapsed()
        return self.report

    def cancel(self, why: str) -> None:
        self._cancelled = self._cancelled or why

    def raise_if_cancelled(self) -> None:
        if self._cancelled:
            raise Cancelled(self._cancelled)

    def abandon(self) -> None:
        """Threads that Ctrl-C leaves behind end at their next call, and report nothing more."""
        self._abandoned = True

    def raise_if_abandoned(self) -> None:
        if self._abandoned:
            raise KeyboardInterrupt

    @contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """The first signal cancels, so that units undo in view. Ctrl-C after that raises."""

        def on_signal(number: int, _: object) -> None:
            if self.interrupted:
                if number == signal.SIGINT:
                    raise KeyboardInterrupt
                return  # `timeout` and a closing terminal each send theirs twice
            self.interrupted = self.report.interrupted = True
            self.cancel("interrupted")
            # A handler must not take locks that the thread which it interrupts may hold.
            text = "interrupted: undoing what is pending; Ctrl-C again leaves that to the hosts"
            threading.Thread(target=self.emit, args=((), "warning", text), daemon=True).start()

        in_main_thread = threading.current_thread() is threading.main_thread()
        numbers = [signal.SIGINT, signal.SIGTERM] if in_main_thread else []
        if in_main_thread and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as by nohup
            numbers.append(signal.SIGHUP)
        former = {number: signal.signal(number, on_signal) for number in numbers}
        try:
            yield
        finally:
            for number, handler in former.items():
                signal.signal(number, handler)

    def _elapsed(self) -> float:
        return round(time.monotonic() - self._began, 3)


def _operator() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    return f"{user}@{socket.gethostname()}"
