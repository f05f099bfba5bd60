"""The committed release, held against the files that are on the host now."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from sparkctl.agent.messages import FileChange
from sparkctl.agent.state import STOCK, Release
from sparkctl.agent.survey import Survey

Condition = Literal["applied", "reset", "drifted"]
Hashes = Mapping[str, str | None]

# A process's start is known to a clock tick, and its boot time to a second.
_START_TIME_ERROR = 2


@dataclass(frozen=True)
class Footprint:
    survey: Survey

    @property
    def upgraded(self) -> bool:
        """Another build of vLLM has been installed over the release."""
        committed = self.survey.state.committed
        if committed is None or not committed.change.release.files:
            return False
        return committed.change.identity != self.survey.install.identity

    def paths(self, condition: Condition) -> list[str]:
        return [m.path for m in self.survey.state.release.files if self._condition(m) == condition]

    def pristine(self) -> dict[str, str | None]:
        now = self.survey.hashes
        return {
            move.path: now[move.path] if self._condition(move) == "reset" else move.old
            for move in self.survey.state.release.files
        }

    def moves_to(self, release: Release, others: Hashes | None = None) -> tuple[FileChange, ...]:
        """The way to another release. Files in neither the survey nor `others` are pristine."""
        now = {m.path: m.old for m in release.files} | dict(others or {}) | self.survey.hashes
        wanted = self.pristine() | {move.path: move.new for move in release.files}
        return tuple(
            FileChange(path, now[path], wanted[path])
            for path in sorted(wanted)
            if now[path] != wanted[path]
        )

    def as_found(self) -> Release:
        """What is left of the committed release."""
        release = self.survey.state.release
        if not (self.upgraded or self.paths("reset")):
            return release
        left = tuple(move for move in release.files if self._condition(move) != "reset")
        return Release(f"{release.id}-partial", left) if left else STOCK

    def way_back_from(self, release: Release) -> str | None:
        """Where a rollback should lead once that release is committed."""
        committed = self.survey.state.committed
        if committed is None or self.upgraded:
            return STOCK.id if release.files else None
        is_restart = release.id == committed.change.release.id
        return committed.change.previous if is_restart else committed.change.id

    def flaw(self) -> str:
        """Why the files are not the committed release's, if they aren't."""
        if self.upgraded:
            return f"vLLM {self.survey.install.vllm_version} was installed over the release"
        if drifted := self.paths("drifted"):
            return f"changed by hand: {', '.join(drifted)}"
        if reset := self.paths("reset"):
            return f"patches are gone, as after a reinstall: {', '.join(reset)}"
        return ""

    def staleness(self) -> str:
        """Why the running server may not have loaded the files that are there, if so."""
        survey, service = self.survey, self.survey.service
        if not service.running:
            return ""
        if others := of_another_release(survey.state.release.files, survey.served):
            return f"the running server has another release's {', '.join(others)}"
        if missing := unserved(survey.state.release.files, survey.served):
            return f"the running server lacks the release's {', '.join(missing)}"
        checked = survey.state.committed and survey.state.committed.start_id == service.start_id
        if checked or survey.changed_at is None or service.started_at is None:
            return ""
        late = survey.changed_at > service.started_at + _START_TIME_ERROR
        return "the server started before its files were last changed" if late else ""

    def _condition(self, move: FileChange) -> Condition:
        now = self.survey.hashes[move.path]
        as_shipped = now is not None and now == self.survey.recorded.get(move.path)
        if self.upgraded:
            # pip leaves behind the files that a release added, and those of other packages.
            left_behind = now is not None and now == move.new and not as_shipped
            return "applied" if left_behind else "reset"
        if now == move.new:
            return "applied"
        return "reset" if as_shipped or now == move.old else "drifted"


def unserved(files: tuple[FileChange, ...], served: Hashes | None) -> list[str]:
    return [] if served is None else [m.path for m in files if served.get(m.path) != m.new]


def of_another_release(files: tuple[FileChange, ...], served: Hashes | None) -> list[str]:
    return sorted(set(served or ()) - {move.path for move in files})
