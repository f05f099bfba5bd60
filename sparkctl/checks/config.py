"""A playbook's `checks:`."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, Field, GetJsonSchemaHandler, model_validator
from pydantic.json_schema import JsonSchemaValue

from sparkctl.documents import Document

CHECK_NAMES = ("logs", "prefix_cache", "output", "performance", "metrics", "commands")
"""The checks whose failure can be accepted. A release that fails `health` serves nobody."""


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from error
    return pattern


Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Bound = Annotated[float, Field(allow_inf_nan=False)]
MetricName = Annotated[str, Field(pattern=r"^[a-zA-Z_:][a-zA-Z0-9_:]*$")]


class Switchable(Document):
    """Settings that may also be written as `true` or `false`."""

    enabled: bool = True
    """`false` in place of the settings says the same."""

    @model_validator(mode="before")
    @classmethod
    def _from_switch(cls, written: Any) -> Any:
        if written is None:
            return {}
        return {"enabled": written} if isinstance(written, bool | str) else written

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: Any, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        written = handler(schema)
        handler.resolve_ref_schema(written)["type"] = ["object", "boolean", "null"]
        return written


class HealthConfig(Switchable):
    timeout: Seconds = 1800
    """Seconds that the model may take to load."""
    request_timeout: Seconds = 300
    """Seconds that one request of any check may take."""


class LogsConfig(Switchable):
    timeout: Seconds = 3
    """Seconds that a confirmation may take to reach the log."""


class PrefixCacheConfig(Switchable):
    min_hit_ratio: Fraction | None = None
    """The share of a sound cache's hits that is required, however the baseline did."""
    max_loss: Fraction = 0.1
    """The share of its hits that the cache may lose."""


class ExpectedAnswer(Document):
    prompt: str = Field(min_length=1)
    expect: Annotated[str, AfterValidator(_compiles)]
    """A regex that the greedy answer must contain."""
    chat: bool = False
    """Send the prompt as a user's message, through the chat template."""
    max_tokens: int = Field(default=64, gt=0)


class OutputConfig(Switchable):
    max_loss_increase: float = Field(default=0.1, gt=0, allow_inf_nan=False)
    """How much worse the model may predict a fixed text, in nats a token."""
    min_similarity: Fraction = 0.98
    """The least cosine between an embedding and the baseline's."""
    sampling: bool = True
    """Also send requests with top_k and top_p. Turn it off if those crash the server."""
    prompts: tuple[ExpectedAnswer, ...] = ()
    """Prompts of your own. They must be answered, however the baseline did."""


class PerformanceConfig(Switchable):
    max_slowdown: float = Field(default=1.5, ge=1, allow_inf_nan=False)
    """The factor by which the first token, or each later one, may take longer."""
    max_capacity_loss: Fraction = 0.25
    """The share of the KV cache's capacity that may be lost."""
    max_acceptance_loss: Fraction = 0.4
    """The share of the drafter's acceptance rate that may be lost."""
    samples: int = Field(default=3, ge=2, le=50)
    """Timed requests, after one to warm up."""


class MetricThreshold(Document):
    name: MetricName
    """A sample's name as /metrics has it. Its series are added up."""
    labels: dict[str, Annotated[str, Field(coerce_numbers_to_str=True)]] = Field(
        default_factory=dict
    )
    """Only the series with these labels."""
    per: MetricName | None = None
    """Divide by this metric."""
    increase: bool = False
    """Judge the growth while the checks ran, not the value."""
    min: Bound | None = None
    max: Bound | None = None

    @model_validator(mode="after")
    def _has_room(self) -> "MetricThreshold":
        if self.min is None and self.max is None:
            raise ValueError("give `min`, `max` or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("`min` is above `max`")
        return self


class CommandCheck(Document):
    run: str = Field(min_length=1)
    """A shell command for the host (rank 0), which must exit with 0."""
    timeout: Seconds = 300


class ChecksConfig(Switchable):
    health: HealthConfig = HealthConfig()
    logs: LogsConfig = LogsConfig()
    prefix_cache: PrefixCacheConfig = PrefixCacheConfig()
    output: OutputConfig = OutputConfig()
    performance: PerformanceConfig = PerformanceConfig()
    metrics: tuple[MetricThreshold, ...] = ()
    """Thresholds on the server's Prometheus metrics."""
    commands: tuple[CommandCheck, ...] = ()
    """Commands of your own."""
    attempts: int = Field(default=3, ge=1, le=10)
    """How often an inconclusive check is run."""

    def runs(self, check: str) -> bool:
        settings = getattr(self, check)
        wanted = settings.enabled if isinstance(settings, Switchable) else bool(settings)
        return self.enabled and wanted

    @property
    def any_on(self) -> bool:
        """When false, the checks make no request at all."""
        return any(map(self.runs, ("health", *CHECK_NAMES)))
