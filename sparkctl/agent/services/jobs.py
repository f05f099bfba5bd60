"""A line of shell that runs detached, with each start's processes, output and exit code on record.

    start.ID        an empty file for each start; start.ID.CODE once its line has ended
    logs/ID.log     its output, which `log_writer` keeps within a limit

The records are names and take no space, so a server can be started on a full disk.
"""

import dataclasses
import fcntl
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import termios
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from .. import procfs
from ..errors import AgentError
from ..procfs import Process
from . import log_writer
from .logs import LogFile, Mark
from .start_line import StartLine
from .stopping import wait_until

KEPT_STARTS = 5
MARKER = "SPARKCTL_START_ID"
COMMAND = "SPARKCTL_COMMAND"
RUN_SOURCE = '"$SPARKCTL_PYTHON" -I -S -c "import os;exec(os.environ[\'SPARKCTL_SOURCE\'])"'

# It runs the command only on being told its start's id, which is on record by then: if the agent
# dies sooner, `read` fails. The command comes by the environment, which `ps` doesn't show.
_LEADER = f"""\
read -r {MARKER} || exit
export {MARKER}
exec </dev/null
(set --; eval "unset {COMMAND}; ${COMMAND}")
: >"$1/start.${MARKER}.$?"
"""
# A server would die of writing to a pipe that nobody reads.
_LOG_WRITER = f'trap "" HUP INT TERM; {RUN_SOURCE} || exec cat'
_ID = re.compile(r"(?:start\.)?(\d+)_(\d+)_(\d+)_([0-9a-f-]+)")
_LOGIN = re.compile(r"(SSH|SUDO|XDG|DBUS|LC|SPARKCTL)_\w+|LANG\w*|TERM|DISPLAY|MOTD_SHOWN|OLDPWD")
_FLUSH_SECONDS = 3
_ADOPTED_LOG_BYTES = 4 << 20


@dataclass(frozen=True)
class Start:
    folder: Path
    number: int
    leader: Process
    boot_id: str

    @property
    def id(self) -> str:
        return f"{self.number:04}_{self.leader.pid}_{self.leader.start_ticks}_{self.boot_id}"

    @property
    def record(self) -> Path:
        return self.folder / f"start.{self.id}"

    @property
    def log_path(self) -> Path:
        return self.folder / "logs" / f"{self.id}.log"

    def log(self) -> LogFile:
        """With all that the server has written by now."""
        writers = self._log_writers(self._later_processes())
        wait_until(lambda: all(map(_has_caught_up, writers)), _FLUSH_SECONDS)
        return LogFile(self.log_path)

    def exit_code(self) -> int | None:
        """None while the command runs, and after it was stopped."""
        for ended in self.folder.glob(f"{self.record.name}.*"):
            return int(ended.suffix[1:])
        with suppress(OSError, ValueError):  # of a server that has run since state format 1
            return int(self.log_path.with_suffix(".exit").read_text())
        return None

    def is_of_this_boot(self) -> bool:
        return self.boot_id == procfs.boot_id()

    def is_leader_alive(self) -> bool:
        return self.is_of_this_boot() and self.leader.is_alive()

    def members(self) -> set[Process]:
        """Its session, whatever left the session, and their children.

        A session's number can be reused once it is empty, so one of its processes must vouch
        for it. Not all can: vLLM's engine overwrites its environment with its title.
        """
        later = self._later_processes()
        session = {each for each in later if each.session == self.leader.pid}
        known = {p for p in later if p == self.leader or p.environment().get(MARKER) == self.id}
        if known & session or (session and self._is_logged_to_by(session, later)):
            known |= session
        return procfs.with_descendants(known, later)

    def _later_processes(self) -> list[Process]:
        everyone = procfs.processes() if self.is_of_this_boot() else []
        return [each for each in everyone if each.start_ticks >= self.leader.start_ticks]

    def _log_writers(self, among: list[Process]) -> list[Process]:
        path = str(self.log_path)
        return [each for each in among if each.environment().get(log_writer.PATH_VARIABLE) == path]

    def _is_logged_to_by(self, processes: set[Process], among: list[Process]) -> bool:
        outputs = {each.link(fd) for each in processes for fd in ("fd/1", "fd/2")} - {""}
        pipes = {writer.link("fd/0") for writer in self._log_writers(among)}
        return any(output in pipes or self.id in output for output in outputs)


class Job:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        self._logs = self._folder / "logs"

    def latest(self) -> Start | None:
        return max(self._starts().values(), key=lambda start: start.number, default=None)

    def runs(self) -> bool:
        latest = self.latest()
        return latest is not None and latest.is_leader_alive()

    def running_line(self) -> StartLine | None:
        """What the latest start really runs, while its shell is there to say."""
        latest = self.latest()
        env = latest.leader.environment() if latest and latest.is_leader_alive() else {}
        if latest is None or COMMAND not in env:
            return None
        return StartLine(env.pop(COMMAND), latest.leader.link("cwd"), env)

    def output(self) -> Iterator[bytes]:
        if latest := self.latest():
            yield from latest.log().chunks()

    def start(self, line: StartLine) -> None:
        """Whatever the start before has left running."""
        self._forget_all_but(KEPT_STARTS - 1)
        try:
            start = self._spawn(line)
        except (OSError, ValueError) as error:
            raise AgentError(f"can't start the server: {error}") from error
        with suppress(OSError):
            self._logs.mkdir(mode=0o700, exist_ok=True)
            start.log_path.touch(mode=0o600)
            (self._logs / "latest").unlink(missing_ok=True)
            (self._logs / "latest").symlink_to(start.log_path.name)

    def take_over(self, server: Process) -> None:
        """Its output stays where it goes, so its log here is what a file held at this moment."""
        previous = self.latest()
        start = Start(
            self._folder, previous.number + 1 if previous else 1, server, procfs.boot_id()
        )
        start.record.touch(mode=0o600)
        output = Path(f"/proc/{server.pid}/fd/1")
        with suppress(OSError):
            if output.is_file():
                self._logs.mkdir(mode=0o700, exist_ok=True)
                start.log_path.touch(mode=0o600)
                with output.open("rb") as log:
                    log.seek(max(output.stat().st_size - _ADOPTED_LOG_BYTES, 0))
                    start.log_path.write_bytes(log.read(_ADOPTED_LOG_BYTES))

    def drop_logs(self, wanted_bytes: int) -> None:
        """Those of earlier starts, and then the latest one's if the disk still has less free."""
        self._forget_all_but(1)
        latest = self.latest()
        if latest and shutil.disk_usage(self._folder).free < wanted_bytes:
            for part in (*LogFile(latest.log_path).rotated(), latest.log_path):
                with suppress(OSError):
                    os.truncate(part, 0)  # An unlinked file keeps its space while it is open.

    def _spawn(self, line: StartLine) -> Start:
        previous = self.latest()
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        leader = subprocess.Popen(
            ["/bin/sh", "-c", _LEADER, "sparkctl", self._folder],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=line.cwd and os.path.expanduser(line.cwd),
            env={**line.env, COMMAND: line.text},
            start_new_session=True,
        )
        assert leader.stdin
        assert leader.stdout
        with leader.stdin as go_ahead, leader.stdout as output:
            process = procfs.find(leader.pid)
            reap(leader)
            if process is None:
                raise AgentError("can't start the server: /bin/sh ended at once")
            number = previous.number + 1 if previous else 1
            start = Start(self._folder, number, process, procfs.boot_id())
            start.record.touch(mode=0o600)
            writer = subprocess.Popen(
                ["/bin/sh", "-c", _LOG_WRITER, "sparkctl-log"],
                stdin=output,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=source_environment(log_writer, {log_writer.PATH_VARIABLE: str(start.log_path)}),
                start_new_session=True,
            )
            reap(writer)
            go_ahead.write(f"{start.id}\n".encode())
        return start

    def _starts(self) -> dict[Path, Start]:
        """Each file of a start, with that start. State format 1 had only its log for a record."""
        paths = [*self._folder.glob("start.*"), *self._logs.glob("*")]
        return {
            path: Start(self._folder, int(name[1]), Process(int(name[2]), int(name[3])), name[4])
            for path in paths
            if (name := _ID.match(path.name))
        }

    def _forget_all_but(self, count: int) -> None:
        files = self._starts()
        kept = sorted({start.number for start in files.values()})[-count:]
        for path, start in files.items():
            if start.number not in kept:
                with suppress(OSError):
                    path.unlink()


class StartFacts:
    """What sparkctl has learnt about the latest start that it made, one small file a fact.

    On a full disk a fact is lost, and the start goes ahead.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "start"

    def begin(self, mark: Mark) -> None:
        """Forget the start before. `mark` is where its log ended."""
        with suppress(OSError):
            self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            for fact in self._folder.iterdir():
                fact.unlink()
        self.add("mark", json.dumps(dataclasses.asdict(mark)))
        self.add("began", str(time.time()))

    def add(self, name: str, text: str = "") -> None:
        """The first fact of a name stands."""
        with suppress(OSError):
            fact = os.open(self._folder / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            with open(fact, "w") as file:
                file.write(text)

    def get(self, name: str) -> str | None:
        try:
            return (self._folder / name).read_text()
        except OSError:
            return None

    def has(self, name: str) -> bool:
        return self.get(name) is not None

    def began(self) -> float:
        return float(self.get("began") or 0)

    def mark(self) -> Mark:
        try:
            return Mark(**json.loads(self.get("mark") or "{}"))
        except (TypeError, ValueError):
            return Mark()


def environment(added: Mapping[str, str], python: str) -> dict[str, str]:
    """What a line runs with. The folder of `python` leads the PATH."""
    # Unbuffered, or a patch's `print` would reach the log too late to confirm it.
    env = {"PYTHONUNBUFFERED": "1", **os.environ, **added}
    if folder := os.path.dirname(os.path.expanduser(python)):
        env["PATH"] = f"{os.path.abspath(folder)}:{env.get('PATH', os.defpath)}"
    return env


def source_environment(module: ModuleType, added: Mapping[str, str]) -> dict[str, str]:
    """Makes RUN_SOURCE run that module, which may import only the standard library."""
    source = inspect.getsource(module)
    return {**os.environ, **added, "SPARKCTL_PYTHON": sys.executable, "SPARKCTL_SOURCE": source}


def as_really_run(given: StartLine, added: Mapping[str, str], real: StartLine) -> StartLine:
    """The text, cwd and added variables of `real`, each spelled as given where the two agree."""
    folder = os.path.realpath(os.path.expanduser(given.cwd or "."))
    differing = {name for name in added if real.env.get(name) != given.env[name]}
    # The rest came from a login, which this one resembles.
    dropped = {name for name in real.env.keys() - given.env.keys() if not _LOGIN.fullmatch(name)}
    env = {name: value for name, value in added.items() if name not in differing}
    env |= {name: real.env[name] for name in sorted(differing | dropped) if name in real.env}
    return StartLine(real.text, given.cwd if folder == real.cwd else real.cwd, env)


def reap(child: "subprocess.Popen[bytes]") -> None:
    threading.Thread(target=child.wait, daemon=True).start()


def _has_caught_up(writer: Process) -> bool:
    """Whether its pipe is empty, and it waits for more."""
    try:
        pipe = os.open(f"/proc/{writer.pid}/fd/0", os.O_RDONLY | os.O_NONBLOCK)
        with open(pipe, "rb", buffering=0):
            is_empty = not any(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))
    except OSError:
        return True
    now = procfs.find(writer.pid)
    return now is None or now != writer or (is_empty and now.is_asleep)
