"""Asks systemd about one unit, and gives it orders."""

import os
import re
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import AgentError
from ..messages import CommandResult
from ..settings import SystemdSettings
from ..shell import run

TIMEOUT = 60
_PROPERTIES = (
    "LoadState,ActiveState,SubState,Job,Result,InvocationID,NRestarts,ControlGroup,StandardOutput,"
    "ExecMainCode,ExecMainStatus,ExecMainStartTimestampMonotonic,InactiveExitTimestampMonotonic,Id"
)
_DEFINITION = (
    "FragmentPath,DropInPaths,EnvironmentFiles,Environment,WorkingDirectory,ExecStartPre,ExecStart"
)
_STOPPED_ALONG = ("RequiredBy", "RequisiteOf", "BoundBy", "ConsistsOf")


@dataclass(frozen=True)
class UnitState:
    name: str
    """With its suffix, and with any alias resolved."""
    load: str
    active: str
    sub: str
    has_job: bool
    result: str
    invocation: str
    restarts: int
    cgroup: str
    output: str
    """The kind of `StandardOutput=`, without its path."""
    exit_code: int | None
    signal: int | None
    started_at: float | None

    @property
    def awaits_restart(self) -> bool:
        return "auto-restart" in self.sub

    @property
    def is_down(self) -> bool:
        return (
            self.active in ("inactive", "failed") and not self.has_job and not self.awaits_restart
        )


@dataclass(frozen=True)
class UnitDefinition:
    """What systemd has loaded, which may be older than the files."""

    unit_files: list[str]
    environment_files: dict[str, bool]
    """Each with whether a start fails without it."""
    commands: list[str]
    cwd: str
    env: dict[str, str]


class Systemctl:
    def __init__(self, settings: SystemdSettings) -> None:
        self.unit = settings.unit
        self.is_user = settings.scope == "user"
        self.as_root = ["sudo", "-n"] if settings.sudo and os.geteuid() else []
        self._to_order = [] if self.is_user else self.as_root

    def show(self) -> UnitState:
        shown = self._run([], ["show", f"--property={_PROPERTIES}"], [self.unit])
        return _parse(_properties(self._checked("show", shown)))

    def definition(self) -> UnitDefinition:
        shown = self._run([], ["show", f"--property={_DEFINITION}"], [self.unit])
        return _parse_definition(self._checked("show", shown))

    def dependants(self) -> list[str]:
        """The units that are up, and that systemd would stop along with this one."""
        fields = ",".join(["Id", "ActiveState", "Job", *_STOPPED_ALONG])
        found: dict[str, bool] = {}
        asking = [self.unit]
        while asking:
            shown = self._checked("show", self._run([], ["show", f"--property={fields}"], asking))
            named: set[str] = set()
            for values in map(_properties, shown.strip().split("\n\n")):
                is_up = values["ActiveState"] in ("active", "activating") or bool(values.get("Job"))
                found[values["Id"]] = is_up
                named.update(*(shlex.split(values.get(each, "")) for each in _STOPPED_ALONG))
            asking = sorted(named - {*found, *asking})
        return [name for name in [*found][1:] if found[name]]

    def is_enabled(self) -> bool:
        return self._enablement() == "enabled"

    def disable(self, file: str) -> None:
        """systemd also forgets a unit whose file is outside its folders, so that is linked anew."""
        self.order("disable")
        if self._enablement() != "disabled":
            self._checked("link", self._run(self._to_order, ["link"], [file]))

    def reload(self) -> None:
        self._checked("daemon-reload", self._run(self._to_order, ["daemon-reload"], []))

    def start_others(self, units: Sequence[str]) -> None:
        """One that fails is no fault of the server's."""
        self._run(self._to_order, ["start", "--no-block"], units)

    def order(self, verb: str, *options: str) -> None:
        self._checked(verb, self.attempt(verb, *options))

    def attempt(self, verb: str, *options: str, timeout: float = TIMEOUT) -> CommandResult:
        return self._run(self._to_order, [verb, *options], [self.unit], timeout)

    def _enablement(self) -> str:
        return self._run([], ["is-enabled"], [self.unit]).output.strip()

    def _run(
        self, prefix: list[str], words: list[str], units: Sequence[str], timeout: float = TIMEOUT
    ) -> CommandResult:
        argv = [*prefix, "systemctl", "--no-ask-password", *words]
        if not self.is_user:
            return run([*argv, "--", *units], timeout)
        # sudo leaves these out, or leaves another user's in.
        runtime = f"/run/user/{os.geteuid()}"
        env = {"XDG_RUNTIME_DIR": runtime, "DBUS_SESSION_BUS_ADDRESS": f"unix:path={runtime}/bus"}
        return run([*argv, "--user", "--", *units], timeout, env)

    def _checked(self, verb: str, result: CommandResult) -> str:
        if result.exit_code == 0:
            return result.output
        cause = "no answer in time" if result.exit_code is None else result.output.strip()
        scope = " --user" if self.is_user else ""
        raise AgentError(f"`systemctl{scope} {verb} {self.unit}` failed: {cause}")


def _properties(shown: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in shown.splitlines())


def _parse_definition(shown: str) -> UnitDefinition:
    values = _properties(shown)
    files = re.findall(r"^EnvironmentFiles=(.*) \(ignore_errors=(\w+)\)$", shown, re.MULTILINE)
    runs = re.findall(r"^ExecStart\w*=.*? argv\[\]=(.*) ; ignore_errors=no ", shown, re.MULTILINE)
    cwd = values.get("WorkingDirectory", "")
    return UnitDefinition(
        unit_files=[values.get("FragmentPath", ""), *shlex.split(values.get("DropInPaths", ""))],
        environment_files={path: ignored == "no" for path, ignored in files},
        # systemd shows words without their quotes, so a shell's own line is all that follows -c.
        commands=[re.sub(r"^\S*sh -l?c ", "", command) for command in runs],
        cwd=cwd if cwd.startswith("/") else "/",
        env=dict(each.partition("=")[::2] for each in shlex.split(values.get("Environment", ""))),
    )


def _parse(values: dict[str, str]) -> UnitState:
    def number(name: str) -> int:
        return int(values.get(name) or 0)

    # The main process's time is the last start's until `ExecStartPre` has run.
    began = max(number("ExecMainStartTimestampMonotonic"), number("InactiveExitTimestampMonotonic"))
    ending, status = number("ExecMainCode"), number("ExecMainStatus")
    return UnitState(
        name=values["Id"],
        load=values["LoadState"],
        active=values["ActiveState"],
        sub=values["SubState"],
        has_job=bool(number("Job")),
        result=values.get("Result", ""),
        invocation=values.get("InvocationID", ""),
        restarts=number("NRestarts"),
        cgroup=values.get("ControlGroup", ""),
        output=values.get("StandardOutput", ""),
        exit_code=status if ending == os.CLD_EXITED else None,
        signal=status if ending in (os.CLD_KILLED, os.CLD_DUMPED) else None,
        started_at=time.time() - time.monotonic() + began / 1e6 if began else None,
    )
