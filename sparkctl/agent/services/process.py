"""A server that sparkctl starts itself, detached, from a line of shell."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path

from ..errors import AgentError
from ..messages import ServiceStatus
from ..settings import ProcessSettings, Setup
from . import memory, procfs, starts
from .base import Service
from .logfile import LogFile
from .ports import Port
from .starts import MARKER, Start
from .stopping import terminate

# It runs the command only on being told its start's id, which is on record by then: if the agent
# dies sooner, `read` fails. The command comes by the environment, which `ps` doesn't show.
_LAUNCHER = f"""\
read -r {MARKER} || exit
export {MARKER}
exec </dev/null
(set --; eval "unset SPARKCTL_COMMAND; $SPARKCTL_COMMAND")
echo $? >"$1/${MARKER}.exit"
"""


class ProcessService(Service):
    def __init__(self, settings: ProcessSettings, setup: Setup, folder: Path) -> None:
        self._settings = settings
        self._python = os.path.expanduser(setup.vllm_python)
        self._cwd = os.path.expanduser(settings.cwd) if settings.cwd else None
        self._port = Port(setup)
        self._folder = folder
        self._logs = folder.absolute() / "logs"

    def check(self) -> None:
        if self._cwd and not os.path.isdir(self._cwd):
            raise AgentError(f"the service's cwd, {self._cwd}, is not a folder")
        memory.check_room(self._settings)

    def status(self) -> ServiceStatus:
        start = self._latest()
        if start is None:
            detail = "sparkctl has not started it"
            return ServiceStatus(False, foreign=self._port.foreign(), detail=detail)
        running = self._is_running(start)
        return ServiceStatus(
            running,
            start_id=start.id,
            started_at=start.leader.started_at() if start.is_of_this_boot() else None,
            foreign=self._port.foreign(start.members),
            detail=f"process group {start.leader.pid}" if running else _ending(start),
        )

    def stop(self) -> None:
        if start := self._latest():
            terminate(start.members, self._settings.stop_timeout)

    def start(self) -> None:
        previous = self._latest()
        if previous and self._is_running(previous):
            return
        self.stop()  # An engine may have outlived its parent.
        self._port.require_free()
        memory.make_room(self._settings, self._folder)
        try:
            start = self._launch(previous.number + 1 if previous else 1)
        except (OSError, ValueError) as error:
            raise AgentError(f"can't start the server: {error}") from error
        with contextlib.suppress(OSError):
            (self._logs / "latest").unlink(missing_ok=True)
            (self._logs / "latest").symlink_to(start.log.name)
        starts.prune(self._logs)

    def search_log(self, patterns: Sequence[str], limit: int) -> dict[str, list[str]]:
        if start := self._latest():
            return LogFile(start.log).search(patterns, limit)
        return {pattern: [] for pattern in patterns}

    def log_tail(self, lines: int) -> list[str]:
        start = self._latest()
        return LogFile(start.log).tail(lines) if start else []

    def _latest(self) -> Start | None:
        return next(reversed(starts.recorded(self._logs)), None)

    def _is_running(self, start: Start) -> bool:
        if start.is_led():
            return True
        members = start.members()
        # A script that puts the server in the background ends well, and leaves it loading.
        if start.exit_code() == 0 and not all(map(_is_helper, members)):
            return True
        return self._port.is_held_by([each for each in members if not _is_helper(each)])

    def _launch(self, number: int) -> Start:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._logs.mkdir(mode=0o700, exist_ok=True)
        log = self._logs / "starting"
        with open(log, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as output:
            child = subprocess.Popen(
                ["/bin/sh", "-c", _LAUNCHER, "sparkctl", self._logs],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=self._cwd,
                env=self._environment(),
                start_new_session=True,
            )
        assert child.stdin
        with child.stdin as go_ahead:
            leader = procfs.find(child.pid)
            threading.Thread(target=child.wait, daemon=True).start()
            if leader is None:
                raise AgentError("can't start the server: /bin/sh ended at once")
            start = Start(self._logs, number, leader, procfs.boot_id())
            log.rename(start.log)
            go_ahead.write(f"{start.id}\n".encode())
        return start

    def _environment(self) -> dict[str, str]:
        # Unbuffered, or a patch's `print` would reach the log too late to confirm it.
        env = {"PYTHONUNBUFFERED": "1", **os.environ, **self._settings.env}
        if folder := os.path.dirname(self._python):
            env["PATH"] = f"{os.path.abspath(folder)}:{env.get('PATH', os.defpath)}"
        return {**env, "SPARKCTL_COMMAND": self._settings.command}


def _is_helper(process: procfs.Process) -> bool:
    """One of vLLM's engines or workers, which serve nothing without their parent."""
    title = " ".join(process.argv())
    return title.startswith("VLLM::") or "from multiprocessing." in title


def _ending(start: Start) -> str:
    if not start.is_of_this_boot():
        return "not started since the host rebooted"
    code = start.exit_code()
    if code is None:
        return "stopped"
    if code - 128 in set(signal.Signals):
        return f"killed by {signal.Signals(code - 128).name}"
    return f"exited with code {code}"
