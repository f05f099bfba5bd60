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
Factor = Annotated[float, Field(ge=1, allow_inf_nan=False)]
_PROBE = "a probe"
Probe = Annotated[bool, _PROBE]
Bound = Annotated[float, Field(allow_inf_nan=False)]
MetricName = Annotated[str, Field(pattern=r"^[a-zA-Z_:][a-zA-Z0-9_:]*$")]


def _as_settings(written: Any) -> Any:
    if written is None:
        return {}
    return {"enabled": written} if isinstance(written, bool | str) else written


class Switchable(Document):
    """Settings that may also be written as `true` or `false`."""

    enabled: bool = True
    """`false` in place of the settings says the same."""

    @model_validator(mode="before")
    @classmethod
    def _from_switch(cls, written: Any) -> Any:
        return _as_settings(written)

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
    """A key that is `true` here turns the probe of that name on."""

    max_loss_increase: float = Field(default=0.1, gt=0, allow_inf_nan=False)
    """How much worse the model may predict a fixed text, in nats a token."""
    min_similarity: Fraction = 0.98
    """The least cosine between an embedding and the baseline's."""
    keep_prompts: bool = False
    """Show the prompts of a workload's requests that got worse, in reports and run records."""
    sense: Probe = True
    """The model answers what any model knows. Embeddings of like texts lie close."""
    loss: Probe = True
    """It predicts a fixed text, and the baseline's answers, as well as before."""
    decoding: Probe = True
    """Decoding agrees with a prefill of the same tokens."""
    recall: Probe = True
    """It recalls the start of a prompt, cold and from the cache."""
    sampling: Probe = True
    """top_k and top_p hold. Off, no request samples: use that if those crash the server."""
    end_token: Probe = True
    """An answer stops at the token that ended it before."""
    chat: Probe = True
    """A chat answer has content, ends, and shows no marker of the template."""
    stop: Probe = True
    """Stop strings end an answer."""
    stream: Probe = True
    """A stream has the text of the whole answer."""
    unicode: Probe = True
    """Text beyond ASCII comes through."""
    history: Probe = True
    """System prompts and earlier turns reach the model."""
    schemas: Probe = True
    """An answer keeps to a JSON schema."""
    tools: Probe = True
    """Tool calls come as such, with valid arguments."""
    reasoning: Probe = True
    """Reasoning is kept apart from content."""
    images: Probe = True
    """The model sees an image."""
    messages: Probe = True
    """/v1/messages answers and calls tools."""
    responses: Probe = True
    """/v1/responses answers and calls tools."""
    long_context: Probe = True
    """Answers after a long prompt are as they were."""
    overlap: Probe = True
    """A short answer is unharmed by a long prefill beside it."""
    long_answer: Probe = True
    """A long answer is finished, and sound to its end."""
    together: Probe = True
    """Answers in a full batch are what they are alone."""
    again: Probe = True
    """After all the other probes, the first answer comes again."""
    workload: Probe = True
    """The play's workload is answered no worse."""
    prompts: Annotated[tuple[ExpectedAnswer, ...], _PROBE] = ()
    """Prompts of your own. They must be answered, however the baseline did."""


class PerformanceConfig(Switchable):
    """A key that is `true` here turns the probe of that name on."""

    max_slowdown: Factor = 1.1
    """A figure fails when it takes this many times as long, and its interval excludes zero."""
    min_speedup: Annotated[Factor | None, _PROBE] = None
    """Land a release only if it is this many times as fast."""
    max_capacity_loss: Fraction = 0.25
    """The share of the KV cache's capacity that may be lost."""
    max_acceptance_loss: Fraction = 0.1
    """The share of the accepted draft tokens a step that may be lost."""
    samples: int = Field(default=4, ge=2, le=50)
    """The fewest rounds of timed requests. More follow while the timings scatter."""
    capacity: Probe = True
    """The size of the KV cache."""
    first_token: Probe = True
    """The time to the first token."""
    decode: Probe = True
    """The speed of one greedy request, or of one embedding."""
    sampled: Probe = True
    """The speed of one request with the model's own sampling defaults."""
    together: Probe = True
    """The throughput of a full batch, greedy and sampled."""
    drafts: Probe = True
    """The drafter's accepted tokens a step."""
    long_context: Probe = True
    """Prefill and decoding with a long prompt."""
    memory: Probe = True
    """The server's memory does not grow with every request."""
    workload: Probe = True
    """The throughput of the play's workload."""


PROBE_NAMES = tuple(
    f"{check}.{name}"
    for check, settings in (("output", OutputConfig), ("performance", PerformanceConfig))
    for name, field in settings.model_fields.items()
    if _PROBE in field.metadata
)
ACCEPTABLE = (*CHECK_NAMES, *PROBE_NAMES)
"""What `--accept` takes."""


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
    budget: Seconds = 120
    """The most seconds that one server is probed for."""
    concurrency: int = Field(default=32, ge=1, le=1024)
    """The most requests that a probe sends at once."""
    attempts: int = Field(default=3, ge=1, le=10)
    """How often an inconclusive check is run."""

    @model_validator(mode="before")
    @classmethod
    def _from_probe_names(cls, written: Any) -> Any:
        """`output.tools: false` says the same as `output: {tools: false}`."""
        if not isinstance(written, dict) or not written.keys() & PROBE_NAMES:
            return written
        nested = {key: value for key, value in written.items() if key not in PROBE_NAMES}
        for name in written.keys() & PROBE_NAMES:
            check, _, probe = name.partition(".")
            if isinstance(settings := _as_settings(nested.get(check)), dict):
                nested[check] = {**settings, probe: written[name]}
        return nested

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: Any, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        written = super().__get_pydantic_json_schema__(schema, handler)
        names = "|".join(map(re.escape, PROBE_NAMES))
        handler.resolve_ref_schema(written)["patternProperties"] = {f"^({names})$": {}}
        return written

    def runs(self, name: str) -> bool:
        """Whether that check, or that probe, is on."""
        check, _, probe = name.partition(".")
        settings = getattr(self, check)
        wanted = settings.enabled if isinstance(settings, Switchable) else bool(settings)
        return self.enabled and wanted and (not probe or bool(getattr(settings, probe)))

    @property
    def any_on(self) -> bool:
        """When false, the checks make no request at all."""
        return any(map(self.runs, ("health", *CHECK_NAMES)))
