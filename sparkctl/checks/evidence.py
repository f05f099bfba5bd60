"""What was measured on one server, as it is stored on the host with a release."""

from pydantic import Field, ValidationError

from sparkctl.checks.client import Client
from sparkctl.checks.intervals import Timing
from sparkctl.checks.probes.abilities import AbilitySample
from sparkctl.checks.probes.embeddings import EmbeddingSample
from sparkctl.checks.probes.language import OutputSample
from sparkctl.checks.probes.memory import MemorySample
from sparkctl.checks.probes.prefix_cache import CacheSample
from sparkctl.checks.probes.speed import SpeedSample
from sparkctl.checks.probes.stress import EnduranceSample, LongSample
from sparkctl.checks.probes.texts import EDITION
from sparkctl.checks.probes.traffic import TrafficSample
from sparkctl.checks.verdict import Record, Verdict

FORMAT = 1
"""Raised only when a field changes its meaning. A new field has a default instead."""


class Effort(Record):
    """How the measuring of one sample went."""

    seconds: float
    problem: str = ""
    """Why there is no sample."""
    rejected: bool = False
    """The server would not take the requests."""


class Evidence(Record):
    format: int = FORMAT
    edition: int = EDITION
    """Of the probes' texts."""
    model: str = ""
    task: str = ""
    prefix_cache: CacheSample | None = None
    output: OutputSample | None = None
    embeddings: EmbeddingSample | None = None
    abilities: AbilitySample | None = None
    performance: SpeedSample | None = None
    workload: TrafficSample | None = None
    long_context: LongSample | None = None
    endurance: EnduranceSample | None = None
    memory: MemorySample | None = None
    efforts: dict[str, Effort] = Field(default_factory=dict)
    """By the name of the sample's field."""
    borrowed: tuple[str, ...] = Field(default=(), exclude=True)
    """The fields whose samples are from the evidence of another day."""
    breakdown: Verdict | None = None
    """On `health`, if the server died meanwhile."""
    unconfirmed: tuple[str, ...] = ()
    """The patch sets for which `logs` had no line to look for."""
    verdicts: tuple[Verdict, ...] = ()

    @classmethod
    def of(cls, client: Client) -> "Evidence":
        """Before anything is measured."""
        return cls(model=client.model.root or client.model.id, task=client.task)

    @classmethod
    def load(cls, stored: object) -> "Evidence | None":
        """Read what `model_dump(mode="json")` gave. What can't be read is no baseline."""
        try:
            evidence = cls.model_validate(stored)
        except ValidationError:
            return None
        return evidence if evidence.format <= FORMAT else None

    @property
    def timings(self) -> dict[str, tuple[Timing, ...]]:
        samples = [each for each in (self.performance, self.long_context, self.workload) if each]
        return {key: series for sample in samples for key, series in sample.timings.items()}

    def is_like(self, other: "Evidence") -> bool:
        """Whether both are of one model, and of the same texts."""
        return (self.model, self.edition) == (other.model, other.edition)

    def but(self, **changes: object) -> "Evidence":
        return self.model_copy(update=changes)
