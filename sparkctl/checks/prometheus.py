"""One reading of /metrics."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prometheus_client.samples import Sample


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
    def capacity(self) -> int | None:
        """Of the KV cache, in tokens."""
        return self.cache_number("kv_cache_size_tokens") or self.capacity_in_blocks

    @property
    def capacity_in_blocks(self) -> int | None:
        blocks, block = self.cache_number("num_gpu_blocks"), self.cache_number("block_size")
        return blocks * block if blocks and block else None

    @property
    def has_drafter(self) -> bool:
        return bool(self.series("vllm:spec_decode_num_drafts_total"))
