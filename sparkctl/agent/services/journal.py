"""A unit's lines in systemd's journal, by the id that systemd gives each of its starts."""

import contextlib
import json
import os
import re
from collections.abc import Sequence

from ..shell import run, stream
from . import logs
from .systemctl import TIMEOUT, Systemctl, UnitState

_SEARCH_TIMEOUT = 240
_RESTART_SCHEDULED = "MESSAGE_ID=5eb03494b6584870a536b337290809b3"
_OWN_LINES = "_SYSTEMD_INVOCATION_ID"
_STREAM = re.compile(r"^_STREAM_ID=[0-9a-f]+$", re.MULTILINE)


class Journal:
    def __init__(self, systemctl: Systemctl) -> None:
        self._command = [*systemctl.as_root, "journalctl", "--quiet", "--no-pager", "--all"]
        # The fields of the lines that systemd writes about a unit.
        prefix = "USER_" if systemctl.is_user else ""
        self._unit_field, self._invocation_field = f"{prefix}UNIT", f"{prefix}INVOCATION_ID"
        self._manager = f"_UID={os.geteuid()}" if systemctl.is_user else "_PID=1"

    def is_readable(self) -> bool:
        result = run([*self._command, "--lines=1", "--output=cat", self._manager], TIMEOUT)
        return result.exit_code == 0 and bool(result.output)

    def invocations(self, state: UnitState, *, with_crash: bool) -> list[str]:
        """The latest start, after the crash that it followed if `with_crash`."""
        # systemd forgets a stopped unit that nothing wants, but the journal doesn't.
        latest = state.invocation or self._last_invocation(state)
        crashed = self._last_invocation(state, _RESTART_SCHEDULED) if with_crash else ""
        return [each for each in dict.fromkeys((crashed, latest)) if each]

    def search(
        self, invocations: Sequence[str], patterns: Sequence[str], limit: int
    ) -> dict[str, list[str]]:
        if not invocations:
            return {pattern: [] for pattern in patterns}
        argv = [*self._command, "--output=cat", *(f"{_OWN_LINES}={each}" for each in invocations)]
        with contextlib.closing(stream(argv, _SEARCH_TIMEOUT)) as chunks:
            return logs.search(chunks, patterns, limit)

    def tail(self, invocations: Sequence[str], lines: int) -> list[str]:
        """With systemd's own lines, which are all there is when a program could not be run."""
        if not invocations or lines <= 0:
            return []
        argv = [*self._command, "--output=cat", f"--lines={min(lines, logs.MAX_TAIL)}"]
        own = [f"{_OWN_LINES}={each}" for each in invocations]
        argv += [*own, "+", *(f"{self._invocation_field}={each}" for each in invocations)]
        if streams := self._streams(own):
            argv += ["+", *streams]
        return logs.tail(stream(argv, TIMEOUT), lines)

    def _streams(self, matches: Sequence[str]) -> list[str]:
        """journald can't tell the unit of a process that has ended, such as a crashed engine.

        Its last lines still carry the id of the stream that it shared with its parent.
        """
        argv = [*self._command, "--lines=200", "--output=export", "--output-fields=_STREAM_ID"]
        return sorted(set(_STREAM.findall(run([*argv, *matches], TIMEOUT).output)))

    def _last_invocation(self, state: UnitState, *matches: str) -> str:
        argv = [*self._command, "--lines=1", "--output=json"]
        argv += [self._manager, f"{self._unit_field}={state.name}", *matches]
        try:
            return str(json.loads(run(argv, TIMEOUT).output)[self._invocation_field])
        except (ValueError, KeyError):
            return ""
