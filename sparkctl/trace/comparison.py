"""Traces side by side: what differs in their settings, and what that does to the hits."""

from collections import Counter
from collections.abc import Mapping

from sparkctl.checks.verdict import Record
from sparkctl.trace.gaps import possible_hit
from sparkctl.trace.model import Trace
from sparkctl.trace.wording import kind_of, retention_of


class Comparison(Record):
    runs: tuple[str, ...]
    settings: dict[str, tuple[str, ...]]
    """Only those that differ, each with its value in each run."""
    hits: dict[str, tuple[tuple[int, int] | None, ...]]
    """By probe, the tokens hit and the tokens possible in each run."""
    conclusions: tuple[str, ...]
    """Each later run against the first."""


def compare(traces: Mapping[str, Trace]) -> Comparison:
    settings = [_settings(trace) for trace in traces.values()]
    hits = [_hits(trace) for trace in traces.values()]
    by_name = {name: tuple(each[name] for each in settings) for name in settings[0]}
    probes = dict.fromkeys(name for each in hits for name in each)
    (first, base), *later = traces.items()
    return Comparison(
        runs=tuple(traces),
        settings={name: values for name, values in by_name.items() if len(set(values)) > 1},
        hits={name: tuple(each.get(name) for each in hits) for name in probes},
        conclusions=tuple(
            f"{label} {_changes(base, trace)} {first}. {_effect(base, trace)}"
            for label, trace in later
        ),
    )


def _settings(trace: Trace) -> dict[str, str]:
    layout = trace.layout
    kinds = Counter(
        f"{kind_of(group)}/{group.block_size}" + (f"/{group.window}" if group.window else "")
        for group in layout.groups
    )
    return {
        "model": trace.model,
        "vLLM": layout.vllm_version,
        "prefix caching": "on" if layout.caching else "off",
        "drafter": "yes" if layout.drafter else "no",
        "retention interval": retention_of(layout),
        "scheduler block": str(layout.scheduler_block),
        "hash block": str(layout.hash_block),
        "groups": " + ".join(f"{count} {kind}" for kind, count in sorted(kinds.items())),
        "pool blocks": str(layout.pool_blocks),
        "probe tokens": str(trace.probes[0].tokens) if trace.probes else "none",
    }


def _hits(trace: Trace) -> dict[str, tuple[int, int]]:
    return {probe.name: (probe.hit, possible_hit(trace.layout, probe)) for probe in trace.probes}


def _changes(base: Trace, other: Trace) -> str:
    before, after = _settings(base), _settings(other)
    changed = [
        f"{key} ({before[key]} -> {after[key]})" for key in before if before[key] != after[key]
    ]
    return f"differs in {', '.join(changed)} from" if changed else "has the settings of"


def _effect(base: Trace, other: Trace) -> str:
    """In shares of the possible hit, since the two may have had probes of different lengths."""
    before, after = _share(base), _share(other)
    if before is None or after is None:
        return "The hits can't be compared: one of the two had no prompt long enough to hit."
    verb = "rise" if after > before else "fall"
    effect = f"Its hits {verb} from {before:.0%} to {after:.0%} of what is possible."
    if after == before:
        effect = f"Both hit {before:.0%} of what is possible."
    causes = [{finding.cause for finding in trace.diagnosis.findings} for trace in (base, other)]
    for title, names in (("Gone", causes[0] - causes[1]), ("New", causes[1] - causes[0])):
        effect += f" {title}: {', '.join(sorted(names))}." if names else ""
    return effect


def _share(trace: Trace) -> float | None:
    if not trace.layout.caching:
        return 0
    pairs = _hits(trace).values()
    possible = sum(possible for _, possible in pairs)
    return sum(hit for hit, _ in pairs) / possible if possible else None
