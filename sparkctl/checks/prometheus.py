"""One reading of /metrics."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sparkctl.checks.failures import ProbeFailed, checked
from sparkctl.checks.server import Server

if TYPE_CHECKING:
    from prometheus_client.samples import Sample

_TIMEOUT = 30


@dataclass(frozen=True)
class Metrics:
    text: str = ""

    def series(self, name: str) -> list["Sample"]:
        from prometheus_client.parser import text_string_to_metric_families  # slow to import

        # Most of the page is histograms, so only the lines that are asked for are parsed.
        lines = [
            line for line in self.text.split("\n") if line.startswith((f"{name}{{", f"{name} "))
        ]
        try:
            families = list(text_string_to_metric_families("\n".join(lines)))
        except ValueError:
            return []
        return [sample for family in families for sample in family.samples]

    def total(self, name: str, labels: Mapping[str, str] | None = None) -> float | None:
        """The sum over the matching series, or None where there is none."""
        wanted = (labels or {}).items()
        values = [sample.value for sample in self.series(name) if wanted <= sample.labels.items()]
        return sum(values) if values else None

    def growth(
        self, earlier: "Metrics", name: str, labels: Mapping[str, str] | None = None
    ) -> float | None:
        now = self.total(name, labels)
        return None if now is None else now - (earlier.total(name, labels) or 0)

    def cache_setting(self, label: str) -> str | None:
        series = self.series("vllm:cache_config_info")
        return series[0].labels.get(label) if series else None

    def cache_number(self, label: str) -> int | None:
        """A positive whole number, or None for vLLM's "None" and the like."""
        value = self.cache_setting(label) or ""
        return int(value) or None if value.isdecimal() else None

    @property
    def caching_is_off(self) -> bool:
        return self.cache_setting("enable_prefix_caching") == "False"

    @property
    def block_size(self) -> int:
        return self.cache_number("block_size") or 16

    @property
    def capacity_tokens(self) -> int | None:
        return self.cache_number("kv_cache_size_tokens")

    @property
    def capacity_in_blocks(self) -> int | None:
        blocks, block = self.cache_number("num_gpu_blocks"), self.cache_number("block_size")
        return blocks * block if blocks and block else None

    @property
    def has_drafter(self) -> bool:
        return bool(self.series("vllm:spec_decode_num_drafts_total"))


def read_metrics(server: Server) -> Metrics:
    """Empty where the server offers none."""
    reply = server.http("/metrics", timeout=_TIMEOUT)
    if reply.status in (401, 403, 404):
        return Metrics()
    return Metrics(checked("/metrics", reply).body.decode(errors="replace"))


def glance_at_metrics(server: Server) -> Metrics:
    """Empty also where /metrics is broken: for those who can do without it."""
    try:
        return read_metrics(server)
    except ProbeFailed:
        return Metrics()
