"""Has a script run at each boot: by a systemd unit if this user may have one, or else by cron."""

import os
import re
import resource
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from . import durable, procfs
from .errors import AgentError
from .hashing import digest
from .services.logind import is_lingering
from .services.systemctl import TIMEOUT, Systemctl
from .settings import SystemdSettings
from .store import locked

SYSTEMD_RUNS = Path("/run/systemd/system")
_SYSTEM_UNITS = Path("/etc/systemd/system")
_LIMITS = {"NOFILE": resource.RLIMIT_NOFILE, "MEMLOCK": resource.RLIMIT_MEMLOCK}
# The server may be in the unit's control group, and must outlive whatever happens to the script.
_UNIT = """\
# Written by sparkctl. `sparkctl stop --remove` takes it away.
[Unit]
Description=sparkctl: keep a vLLM server running
Wants=network-online.target
After=network-online.target remote-fs.target docker.service nvidia-persistenced.service
ConditionPathExists={path}

[Service]
ExecStart=/bin/sh "{quoted}"
Restart=on-failure
RestartSec=10
KillMode=process
OOMPolicy=continue
{limits}

[Install]
WantedBy={target}
"""


@dataclass(frozen=True)
class UnitEntry:
    script: Path

    @staticmethod
    def is_offered() -> bool:
        return SYSTEMD_RUNS.is_dir() and (os.geteuid() == 0 or is_lingering())

    @property
    def file(self) -> Path:
        server = re.sub(r"[^\w-]", "", self.script.parent.name, flags=re.ASCII)
        name = f"sparkctl-{server[:-9]}-{digest(os.fsencode(self.script))[:8]}.service"
        return (Path.home() / ".config/systemd/user" if os.geteuid() else _SYSTEM_UNITS) / name

    def add(self) -> None:
        """systemd also runs the script from now on."""
        systemctl, text = self._systemctl(), os.fsencode(self._text())
        if not self.file.exists() or self.file.read_bytes() != text:
            durable.make_folder(self.file.parent, 0o755)
            durable.write(self.file, text, 0o644)
            systemctl.reload()
        if not systemctl.is_enabled():
            systemctl.order("enable")
            os.sync()
        systemctl.order("start", "--no-block")

    def remove(self) -> None:
        if self.file.exists():
            if self.is_offered():
                self._systemctl().attempt("disable", "--now")
            durable.remove(self.file)

    def _systemctl(self) -> Systemctl:
        scope: Literal["user", "system"] = "user" if os.geteuid() else "system"
        return Systemctl(SystemdSettings(kind="systemd", unit=self.file.name, scope=scope))

    def _text(self) -> str:
        path = str(self.script).replace("%", "%%")
        ceilings = {name: resource.getrlimit(limit)[1] for name, limit in _LIMITS.items()}
        return _UNIT.format(
            path=path,
            quoted=re.sub(r'["\\]', r"\\\g<0>", path).replace("$", "$$"),
            limits="\n".join(
                f"Limit{name}={'infinity' if most == resource.RLIM_INFINITY else most}"
                for name, most in ceilings.items()
            ),
            target="default.target" if os.geteuid() else "multi-user.target",
        )


@dataclass(frozen=True)
class CronEntry:
    script: Path

    @staticmethod
    def is_offered() -> bool:
        runs = any(process.name in ("cron", "crond") for process in procfs.processes())
        return runs and shutil.which("crontab") is not None

    def add(self) -> None:
        self._edit(is_wanted=True)

    def remove(self) -> None:
        if shutil.which("crontab"):
            self._edit(is_wanted=False)

    def _edit(self, *, is_wanted: bool) -> None:
        script = shlex.quote(str(self.script)).replace("%", r"\%")
        line = os.fsencode(f"@reboot test ! -e {script} || exec /bin/sh {script}")
        with locked(Path.home(), TIMEOUT):  # Another server's agent may be editing it too.
            listed = _crontab("-l")
            if listed.returncode and b"no crontab" not in listed.stderr:
                if is_wanted:
                    raise AgentError(f"`crontab -l` failed: {os.fsdecode(listed.stderr).strip()}")
                return
            lines = listed.stdout.splitlines()
            if (line in lines) != is_wanted:
                lines = [*lines, line] if is_wanted else [each for each in lines if each != line]
                written = _crontab("-", b"".join(each + b"\n" for each in lines))
                if written.returncode:
                    raise AgentError(f"`crontab` failed: {os.fsdecode(written.stderr).strip()}")
                os.sync()


def add(script: Path) -> UnitEntry | CronEntry:
    """Raises where the host offers no way."""
    unit, cron = UnitEntry(script), CronEntry(script)
    for entry, other in ((unit, cron), (cron, unit)):
        if entry.is_offered():
            entry.add()
            other.remove()
            return entry
    if SYSTEMD_RUNS.is_dir():
        user = procfs.user_name(os.geteuid())
        raise AgentError(f"run `sudo loginctl enable-linger {user}` there, and roll out again")
    raise AgentError("the host runs neither systemd nor cron")


def remove(script: Path) -> None:
    UnitEntry(script).remove()
    CronEntry(script).remove()


def _crontab(option: str, table: bytes = b"") -> "subprocess.CompletedProcess[bytes]":
    argv, env = ["crontab", option], {**os.environ, "LC_ALL": "C"}
    try:
        return subprocess.run(argv, input=table, capture_output=True, timeout=TIMEOUT, env=env)
    except subprocess.TimeoutExpired:
        raise AgentError("`crontab` gave no answer in time") from None
