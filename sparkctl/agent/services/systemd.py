"""A server that is a systemd unit, of the system or of a user."""

import contextlib
import json
import os
import signal
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from .. import durable, procfs
from ..errors import AgentError
from ..messages import ServiceStatus
from ..settings import Launch, SystemdSettings
from ..shell import run
from . import memory
from .base import Service
from .journal import Journal
from .logind import is_lingering
from .logs import LogFile, Mark
from .ports import Port
from .server_processes import examined
from .start_line import StartLine, is_gone, refuse_play_keys
from .stopping import KILL_TIMEOUT, wait_until
from .systemctl import TIMEOUT, Systemctl, UnitDefinition, UnitState
from .weights import missing_weights

_QUEUE_TIMEOUT = 180


class SystemdService(Service):
    def __init__(self, settings: SystemdSettings, launch: Launch, folder: Path) -> None:
        self._settings, self._launch = settings, launch
        self._systemctl = Systemctl(settings)
        self._journal = Journal(self._systemctl)
        self._log_path = Path(settings.log_file).expanduser() if settings.log_file else None
        self._port = Port(launch)
        self._folder = folder
        self._mark_file = folder / "unit-log-mark"
        self._dependants_file = folder / "unit-dependants"
        self._disabled_file = folder / f"disabled.{settings.scope}.{settings.unit}"

    def check(self) -> None:
        self._check_rights()
        state = self._systemctl.show()
        if state.load != "loaded":
            other = "system" if self._systemctl.is_user else "user"
            hint = f" If it is a {other} unit, set `scope: {other}`." * (state.load == "not-found")
            raise AgentError(f"systemd says that {state.name} is {state.load}.{hint}")
        self._check_log(state)
        refuse_play_keys(self._launch, f"{state.name} has its own ExecStart")
        memory.check_room(self._settings)

    def start_files(self) -> list[Path]:
        unit = self._systemctl.definition()
        own = [Path(name) for name in (*unit.unit_files, *unit.environment_files)]
        # An edit that systemd has not loaded yet takes effect with anybody's daemon-reload.
        own += Path(f"{unit.unit_files[0]}.d").glob("*.conf")
        named = [path for line in _start_lines(unit) for path in line.files()]
        # The gate is sparkctl's own, and each rollout may rewrite it.
        files = (path for path in (*own, *named) if self._folder not in path.parents)
        return [path for path in dict.fromkeys(files) if os.path.isfile(path)]

    def restart_obstacles(self) -> list[str]:
        unit = self._systemctl.definition()
        needed = [name for name, is_needed in unit.environment_files.items() if is_needed]
        gone = [name for name in (unit.unit_files[0], *needed) if name and is_gone(Path(name))]
        sentences = [f"{name}, which its start needs, is gone" for name in gone]
        found = (each for line in _start_lines(unit) for each in line.obstacles())
        # The gate may be missing now: a rollout installs it before it stops anything.
        sentences += (each for each in found if not each.startswith(f"{self._folder}/"))
        return [*dict.fromkeys(sentences), *missing_weights(_members(self._systemctl.show()))]

    def keep_down(self) -> None:
        if not self._systemctl.is_enabled():
            return
        file = self._systemctl.definition().unit_files[0]
        durable.write(self._disabled_file, b"")
        self._systemctl.disable(os.path.realpath(file))
        os.sync()

    def allow_at_boot(self) -> None:
        if self._disabled_file.exists():
            self._systemctl.order("enable")
            os.sync()
            durable.remove(self._disabled_file)

    def status(self) -> ServiceStatus:
        state = self._systemctl.show()
        status = ServiceStatus(
            _is_running(state),
            start_id=state.invocation or None,
            started_at=state.started_at,
            restarts=state.restarts,
            foreign=self._port.foreign(lambda: _members(state) or _members(self._systemctl.show())),
            detail=_describe(state),
        )
        return examined(status, lambda: _members(state), self._port)

    def stop(self) -> None:
        state = self._systemctl.show()
        if _is_running(state):
            # A proxy that requires the unit stops with it, and no start brings it back.
            self._note(self._dependants_file, "\n".join(self._systemctl.dependants()))
        self._stop(state)

    def start(self) -> None:
        before = self._systemctl.show()
        if _is_running(before):
            return
        self._stop(before)
        self._port.require_free()
        memory.make_room(self._settings, self._folder)
        self._mark_log(before)
        # A unit that has crashed often refuses every start, a rollback's too, until this.
        self._systemctl.attempt("reset-failed")
        # A unit of Type=notify would block until its model has loaded.
        self._systemctl.order("start", "--no-block")
        with contextlib.suppress(FileNotFoundError):
            if dependants := self._dependants_file.read_text().split():
                self._systemctl.start_others(dependants)

        def has_begun() -> bool:
            state = self._systemctl.show()
            return state.invocation not in ("", before.invocation) or state.is_down

        if not wait_until(has_begun, _QUEUE_TIMEOUT):
            raise AgentError(f"{before.name} still waits for other units: `systemctl list-jobs`")

    def search_log(self, patterns: Sequence[str], limit: int) -> dict[str, list[str]]:
        if log := self._log_file():
            return log.search(patterns, limit)
        return self._journal.search(self._invocations(), patterns, limit)

    def log_tail(self, lines: int) -> list[str]:
        if log := self._log_file():
            return log.tail(lines)
        return self._journal.tail(self._invocations(), lines)

    def _stop(self, state: UnitState) -> None:
        if not state.is_down:
            # This also calls off a restart that systemd has scheduled.
            asked = self._systemctl.attempt("stop", timeout=self._settings.stop_timeout)
            if asked.exit_code != 0:
                self._systemctl.order("stop", "--no-block")
                self._kill_until_gone(state)
        if _members(state):  # KillMode=process leaves the engine behind.
            self._kill_until_gone(state)

    def _kill_until_gone(self, state: UnitState) -> None:
        def gone() -> bool:
            self._systemctl.attempt("kill", "--signal=SIGKILL")
            return not _members(state) and self._systemctl.show().is_down

        if not wait_until(gone, KILL_TIMEOUT):
            raise AgentError(f"{state.name} outlived SIGKILL: see `systemctl status {state.name}`")

    def _invocations(self) -> list[str]:
        state = self._systemctl.show()
        # In a restart loop, the cause is in the attempt before the one that is loading.
        looping = state.restarts > 0 and not self._port.listeners()
        return self._journal.invocations(state, with_crash=looping)

    def _log_file(self) -> LogFile | None:
        if self._log_path is None:
            return None
        try:
            return LogFile(self._log_path, Mark(**json.loads(self._mark_file.read_text())))
        except (OSError, ValueError, TypeError):
            return LogFile(self._log_path)

    def _mark_log(self, state: UnitState) -> None:
        if self._log_path is None:
            return
        mark = LogFile(self._log_path).mark()
        if state.output == "truncate":
            mark = Mark(rotated_until=mark.rotated_until)
        self._note(self._mark_file, json.dumps(asdict(mark)))

    def _note(self, file: Path, text: str) -> None:
        with contextlib.suppress(OSError):  # A rollback must work on a full disk too.
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            file.write_text(text)

    def _check_rights(self) -> None:
        user, unit = procfs.user_name(os.geteuid()), self._settings.unit
        if self._systemctl.as_root:
            tried = run([*self._systemctl.as_root, "systemctl", "--version"], TIMEOUT)
            if tried.exit_code != 0:
                raise AgentError(
                    f"`sudo: true` needs sudo to run systemctl for {user} without a password "
                    f"({tried.output.strip()}). Or set ansible_become and ansible_become_password."
                )
        elif os.geteuid() and not self._systemctl.is_user:
            raise AgentError(
                f"{user} may not restart the system unit {unit}. Set `ansible_become: true`, or "
                "`sudo: true` in vllm_service; for a user unit, set `scope: user`."
            )
        if self._systemctl.is_user and not is_lingering():
            raise AgentError(
                f"the user unit {unit} would stop when {user} logs out. "
                f"Run `sudo loginctl enable-linger {user}` on the host."
            )

    def _check_log(self, state: UnitState) -> None:
        if state.output == "file":
            raise AgentError(
                f"{state.name} has StandardOutput=file:, which writes each start over the last. "
                "Use append: or truncate:, and set `log_file` in vllm_service."
            )
        if self._log_path:
            LogFile(self._log_path).mark()
        elif state.output in ("append", "truncate", "null"):
            raise AgentError(
                f"{state.name} does not log to the journal (StandardOutput={state.output}). "
                "Set `log_file` in vllm_service to the file that it writes."
            )
        elif not self._journal.is_readable():
            raise AgentError(
                f"{procfs.user_name(os.geteuid())} can't read the journal. Add the user to the "
                "group systemd-journal, or set `sudo: true` in vllm_service."
            )


def _start_lines(unit: UnitDefinition) -> list[StartLine]:
    return [StartLine(command, unit.cwd, unit.env) for command in unit.commands]


def _members(state: UnitState) -> list[procfs.Process]:
    def is_inside(cgroup: str) -> bool:
        return f"{cgroup}/".startswith(f"{state.cgroup}/")

    everyone = procfs.processes() if state.cgroup else []
    return [process for process in everyone if any(map(is_inside, process.cgroups()))]


def _is_running(state: UnitState) -> bool:
    if state.sub == "exited":  # RemainAfterExit=yes keeps a unit active whatever has died.
        return bool(_members(state))
    return not (state.is_down or state.awaits_restart or state.active == "deactivating")


def _describe(state: UnitState) -> str:
    if state.load != "loaded":
        return f"{state.name} is {state.load}"
    facts = [f"{state.name} is {state.active} ({state.sub})"]
    if state.result not in ("", "success", "exit-code", "signal"):
        facts.append(state.result)
    if state.signal in set(signal.Signals):
        facts.append(f"killed by {signal.Signals(state.signal or 0).name}")
    elif state.exit_code:
        facts.append(f"exited with code {state.exit_code}")
    return ", ".join(facts)
