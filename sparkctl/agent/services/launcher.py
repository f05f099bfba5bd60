"""The latest start that the `command` kind made: the user's launcher, and its log's recorder."""

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path

from ..procfs import Process
from ..settings import CommandSettings, Launch
from . import log_recorder
from .jobs import RUN_SOURCE, Job, Start, StartFacts, environment, source_environment
from .logs import Mark
from .server_processes import is_vllm
from .start_line import StartLine, files_variable, with_arguments
from .stopping import terminate, wait_until

_FLUSH_TIMEOUT = 15


class Launcher:
    def __init__(self, settings: CommandSettings, launch: Launch, folder: Path) -> None:
        self._settings = settings
        self._launch = launch
        self.variables = settings.env | files_variable(launch, folder)
        env = environment(self.variables, "" if settings.container else launch.vllm_python)
        self.line = StartLine(settings.start or "true", settings.cwd, env)
        self.facts = StartFacts(folder)
        self.job = Job(folder / "launcher")
        self.recorder = Job(folder / "recorder")

    def begin(self, mark: Mark, since: float) -> None:
        """The container of this start is the first one to start after `since`."""
        settings = self._settings
        _end(self.recorder, 0, settings.stop_timeout)
        self.facts.begin(mark)
        self.job.start(
            dataclasses.replace(self.line, text=with_arguments(self.line.text, self._launch))
        )
        if settings.container and (start := self.job.latest()):
            pid = start.leader.pid if settings.start else None
            orders = log_recorder.Orders(settings.container, settings.container_log, since, pid)
            added = {"SPARKCTL_ORDERS": json.dumps(dataclasses.asdict(orders))}
            env = source_environment(log_recorder, added)
            self.recorder.start(StartLine(f"exec {RUN_SOURCE}", "/", env))

    def current(self) -> Start | None:
        """The launcher's start, unless sparkctl has stopped it or its container has ended."""
        start = self.job.latest()
        if start is None or not start.is_of_this_boot() or self.facts.has("stopped"):
            return None
        return start if self.recorder.runs() or not self._settings.container else None

    def end(self, had_container: bool) -> None:
        """A launcher in the foreground may clean up after its container: let it finish first."""
        timeout = self._settings.stop_timeout
        self.facts.add("stopped")
        _end(self.job, timeout if had_container else 0, timeout)
        _end(self.recorder, _FLUSH_TIMEOUT if had_container else 0, timeout)

    def saved_log(self) -> Iterator[bytes]:
        """The recorder writes it in the moments after the container's end."""
        if self.facts.has("container"):
            wait_until(lambda: not self.recorder.runs() or self.job.runs(), _FLUSH_TIMEOUT)
        return self.recorder.output()

    def ending(self) -> str:
        start = self.job.latest()
        if start is None:
            return "sparkctl has not started it"
        if not start.is_of_this_boot():
            return "not started since the host rebooted"
        if code := start.exit_code():
            return f"`start` exited with code {code}"
        return "stopped" if self.facts.has("stopped") else "the server has ended"


def _end(job: Job, patience: float, timeout: float) -> None:
    """Give it time to end by itself, and then end it and what it left behind."""
    if latest := job.latest():
        wait_until(lambda: not latest.is_leader_alive(), patience)
        terminate(lambda: _remains(latest), timeout)


def _remains(start: Start) -> list[Process]:
    """Not the daemons that it started, such as tmux: those may have other work by now."""
    return [p for p in start.members() if p.session == start.leader.pid or is_vllm(p)]
