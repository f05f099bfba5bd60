"""What was measured on one server, as it is stored on the host with a release."""

from pydantic import ValidationError

from sparkctl.checks.probes.embeddings import EmbeddingSample
from sparkctl.checks.probes.output import OutputSample
from sparkctl.checks.probes.performance import PerformanceSample
from sparkctl.checks.probes.prefix_cache import CacheSample
from sparkctl.checks.probes.texts import EDITION
from sparkctl.checks.verdict import AS_BEFORE, Outcome, Record, Verdict

FORMAT = 1
"""Raised only when a field changes its meaning. A new field has a default instead."""


class Evidence(Record):
    format: int = FORMAT
    edition: int = EDITION
    """Of the probes' texts."""
    model: str = ""
    task: str = ""
    prefix_cache: CacheSample | None = None
    output: OutputSample | None = None
    embeddings: EmbeddingSample | None = None
    performance: PerformanceSample | None = None
    verdicts: tuple[Verdict, ...] = ()

    @classmethod
    def load(cls, stored: object) -> "Evidence | None":
        """Read what `model_dump(mode="json")` gave. What can't be read is no baseline."""
        try:
            evidence = cls.model_validate(stored)
        except ValidationError:
            return None
        return evidence if evidence.format <= FORMAT else None

    def outcome(self, check: str) -> Outcome | None:
        return next((each.outcome for each in self.verdicts if each.check == check), None)

    def compares_with(self, other: "Evidence") -> bool:
        return (self.model, self.edition) == (other.model, other.edition)


def excused_if_undecided_before(verdict: Verdict, baseline: Evidence | None) -> Verdict:
    """A check that stays inconclusive stops a release, unless it did so on the baseline too."""
    alike = baseline and baseline.outcome(verdict.check) == verdict.outcome == "inconclusive"
    return verdict.excused(AS_BEFORE) if alike and verdict.blocking else verdict
