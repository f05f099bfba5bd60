"""The committed release, held against the files that are in an install now."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from sparkctl.agent.messages import FileChange
from sparkctl.agent.settings import Launch
from sparkctl.agent.state import Record, Release
from sparkctl.agent.survey import SiteSurvey, Survey

Condition = Literal["applied", "reset", "drifted"]
Hashes = Mapping[str, str | None]

# A process's start is known to a clock tick, and its boot time to a second.
_START_TIME_ERROR = 2


@dataclass(frozen=True)
class Drift:
    site: SiteSurvey
    record: Record | None
    """None if the committed release is not in this install, which is then pristine."""
    launch: Launch | None = None
    """Names the install to the agent. None for the committed release's."""

    @classmethod
    def of(
        cls, survey: Survey, site: SiteSurvey | None = None, launch: Launch | None = None
    ) -> "Drift":
        site, record = site or survey.site, survey.state.committed
        is_there = record and not site.error and record.change.site == site.key
        return cls(site, record if is_there else None, launch)

    @property
    def files(self) -> tuple[FileChange, ...]:
        return self.record.change.release.files if self.record else ()

    @property
    def upgraded(self) -> bool:
        """Another build of vLLM has been installed over the release."""
        return bool(self.files and self.record) and not self.is_same_build

    @property
    def is_same_build(self) -> bool:
        return self.record is not None and self.record.change.identity == self.site.install.identity

    def changes(self, condition: Condition) -> list[FileChange]:
        return [move for move in self.files if self._condition(move) == condition]

    def paths(self, condition: Condition) -> list[str]:
        return [move.path for move in self.changes(condition)]

    def pristine(self) -> dict[str, str | None]:
        reset, now = self.paths("reset"), self.site.hashes
        return {
            move.path: now[move.path] if move.path in reset else move.old for move in self.files
        }

    def moves_to(self, release: Release, others: Hashes | None = None) -> tuple[FileChange, ...]:
        """The way to another release. Files in neither the survey nor `others` are pristine."""
        now = {m.path: m.old for m in release.files} | dict(others or {}) | self.site.hashes
        wanted = self.pristine() | {move.path: move.new for move in release.files}
        modes = {move.path: move.mode for move in release.files}
        return tuple(
            FileChange(path, now[path], wanted[path], modes.get(path))
            for path in sorted(wanted)
            if now[path] != wanted[path]
        )

    def repairs(self) -> tuple[FileChange, ...]:
        """What puts the release back after a reinstall of the same build."""
        reset = [] if self.upgraded else self.changes("reset")
        return tuple(FileChange(m.path, self.site.hashes[m.path], m.new) for m in reset)

    def repaired(self) -> "Drift":
        hashes = self.site.hashes | {move.path: move.new for move in self.repairs()}
        return replace(self, site=replace(self.site, hashes=hashes))

    def hand_edits(self) -> tuple[FileChange, ...]:
        """From what each file should hold to what someone has made of it."""
        return tuple(
            FileChange(m.path, m.new, self.site.hashes[m.path]) for m in self.changes("drifted")
        )

    def describe(self) -> str:
        """Why the files are not the committed release's, if they aren't."""
        if self.upgraded:
            return f"vLLM {self.site.install.vllm_version} was installed over the release"
        if drifted := self.paths("drifted"):
            return f"changed by hand: {', '.join(drifted)}"
        if reset := self.paths("reset"):
            return f"patches are gone, as after a reinstall: {', '.join(reset)}"
        return ""

    def _condition(self, move: FileChange) -> Condition:
        now = self.site.hashes[move.path]
        as_shipped = now is not None and now == self.site.recorded.get(move.path)
        if self.upgraded:
            # pip leaves behind the files that a release added, and those of other packages.
            left_behind = now is not None and now == move.new and not as_shipped
            return "applied" if left_behind else "reset"
        if now == move.new:
            return "applied"
        return "reset" if as_shipped or now == move.old else "drifted"


def staleness(survey: Survey) -> str:
    """Why the running server may not be what a start would give now, if so."""
    service, files = survey.service, survey.state.release.files
    if not service.running:
        return ""
    if wrong := wrongly_served(files, survey.served):
        return f"the running server {wrong}"
    if survey.outdated:
        return survey.outdated[0]
    return (
        "the server started before its files were last changed"
        if is_older_than_files(survey)
        else ""
    )


def is_older_than_files(survey: Survey) -> bool:
    changed_at, started_at = survey.site.changed_at, survey.service.started_at
    if was_checked(survey) or changed_at is None or started_at is None:
        return False
    return changed_at > started_at + _START_TIME_ERROR


def was_checked(survey: Survey) -> bool:
    """Whether the process that runs is the very one that was proved at the commit."""
    record = survey.state.committed
    return (
        survey.service.running and record is not None and record.start_id == survey.service.start_id
    )


def wrongly_served(files: tuple[FileChange, ...], served: Hashes | None) -> str:
    """Completes "the server ...", for one that has its own copies of the files."""
    if served is None:
        return ""
    if others := sorted(set(served) - {move.path for move in files}):
        return f"has another release's {', '.join(others)}"
    missing = [move.path for move in files if served.get(move.path) != move.new]
    return f"lacks the release's {', '.join(missing)}" if missing else ""
