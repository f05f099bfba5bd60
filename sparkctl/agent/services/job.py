"""A line of shell that runs detached, with each start's output and exit code on record."""

import contextlib
import os
import re
import subprocess
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..errors import AgentError
from . import procfs, starts
from .logfile import LogFile
from .start_line import StartLine
from .starts import MARKER, Start

COMMAND = "SPARKCTL_COMMAND"
_LOGIN = re.compile(r"(SSH|SUDO|XDG|DBUS|LC|SPARKCTL)_\w+|LANG\w*|TERM|DISPLAY|MOTD_SHOWN|OLDPWD")

# It runs the command only on being told its start's id, which is on record by then: if the agent
# dies sooner, `read` fails. The command comes by the environment, which `ps` doesn't show.
_LAUNCHER = f"""\
read -r {MARKER} || exit
export {MARKER}
exec </dev/null
(set --; eval "unset SPARKCTL_COMMAND; $SPARKCTL_COMMAND")
echo $? >"$1/${MARKER}.exit"
"""


class Job:
    def __init__(self, folder: Path) -> None:
        self._logs = folder.absolute() / "logs"

    def latest(self) -> Start | None:
        return next(reversed(starts.recorded(self._logs)), None)

    def runs(self) -> bool:
        latest = self.latest()
        return latest is not None and latest.is_led()

    def running_line(self) -> StartLine | None:
        """What the latest start really runs, while its shell is there to say."""
        latest = self.latest()
        env = latest.leader.environment() if latest and latest.is_led() else {}
        if latest is None or COMMAND not in env:
            return None
        return StartLine(env.pop(COMMAND), latest.leader.link("cwd"), env)

    def output(self) -> Iterator[bytes]:
        if latest := self.latest():
            yield from LogFile(latest.log).chunks()

    def start(self, line: StartLine) -> None:
        """Whatever the start before has left running."""
        cwd = line.cwd and os.path.expanduser(line.cwd)
        try:
            start = self._spawn(cwd, {**line.env, COMMAND: line.text})
        except (OSError, ValueError) as error:
            raise AgentError(f"can't start the server: {error}") from error
        with contextlib.suppress(OSError):
            (self._logs / "latest").unlink(missing_ok=True)
            (self._logs / "latest").symlink_to(start.log.name)
        starts.prune(self._logs)

    def _spawn(self, cwd: str | None, env: Mapping[str, str]) -> Start:
        previous = self.latest()
        self._logs.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._logs.mkdir(mode=0o700, exist_ok=True)
        log = self._logs / "starting"
        with open(log, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as output:
            child = subprocess.Popen(
                ["/bin/sh", "-c", _LAUNCHER, "sparkctl", self._logs],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=cwd or None,
                env=env,
                start_new_session=True,
            )
        assert child.stdin
        with child.stdin as go_ahead:
            leader = procfs.find(child.pid)
            threading.Thread(target=child.wait, daemon=True).start()
            if leader is None:
                raise AgentError("can't start the server: /bin/sh ended at once")
            number = previous.number + 1 if previous else 1
            start = Start(self._logs, number, leader, procfs.boot_id())
            log.rename(start.log)
            go_ahead.write(f"{start.id}\n".encode())
        return start


def environment(added: Mapping[str, str], python: str) -> dict[str, str]:
    """What a line runs with. The folder of `python` leads the PATH."""
    # Unbuffered, or a patch's `print` would reach the log too late to confirm it.
    env = {"PYTHONUNBUFFERED": "1", **os.environ, **added}
    if folder := os.path.dirname(os.path.expanduser(python)):
        env["PATH"] = f"{os.path.abspath(folder)}:{env.get('PATH', os.defpath)}"
    return env


def as_really_run(given: StartLine, added: Mapping[str, str], real: StartLine) -> StartLine:
    """The text, cwd and added variables of `real`, each spelled as given where the two agree."""
    folder = os.path.realpath(os.path.expanduser(given.cwd or "."))
    differing = {name for name in added if real.env.get(name) != given.env[name]}
    # The rest came from a login, which this one resembles.
    dropped = {name for name in real.env.keys() - given.env.keys() if not _LOGIN.fullmatch(name)}
    env = {name: value for name, value in added.items() if name not in differing}
    env |= {name: real.env[name] for name in sorted(differing | dropped) if name in real.env}
    return StartLine(real.text, given.cwd if folder == real.cwd else real.cwd, env)
