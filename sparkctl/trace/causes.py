"""Why one probe did not hit all that it shares with the probes before it."""

from collections.abc import Sequence

from sparkctl.trace.gaps import Gap, expected_hit, gaps_of, possible_hit, reachable_hit
from sparkctl.trace.model import Cause, Finding, Group, Layout, Probe
from sparkctl.trace.prompts import FORKS
from sparkctl.trace.wording import groups_named, numbered, retention_set_to

_SUSPECT_PATCH = "Stock vLLM does not do that: look at the patches to vllm/v1/core on this host."
_MAMBA_STEPS = (
    "In align mode mamba has a state to save only where a prefill step ends, and a smaller "
    "--max-num-batched-tokens ends steps more often."
)


def explain(layout: Layout, probe: Probe, earlier: Sequence[Probe]) -> Finding | None:
    possible, expected = possible_hit(layout, probe), expected_hit(layout, probe)
    if probe.hit == possible:
        return None
    if probe.hit > possible:
        text = (
            f"It hit {probe.hit:,} tokens and shares only {probe.shared:,} with any earlier "
            "prompt, so its answer came from another prompt's KV."
        )
        return Finding(cause="false-hit", text=text, advice=_SUSPECT_PATCH)
    if probe.hit >= expected:
        return _drafter(layout) if layout.drafter else _inside_block(layout)
    return _elsewhere(probe, earlier) or _in_lookups(layout, probe, earlier)


def _drafter(layout: Layout) -> Finding:
    how = "drops the last block that matches"
    if layout.hash_lookahead:
        how = "hashes each block together with what follows it"
    text = (
        "The drafter's KV at a position depends on the next token, so vLLM "
        f"{how}. That costs up to {layout.scheduler_block:,} tokens of a hit, by design."
    )
    return Finding(cause="drafter", text=text)


def _inside_block(layout: Layout) -> Finding:
    text = (
        f"A hit can end inside a block of {layout.scheduler_block:,} tokens only where an earlier "
        "prompt ended. Elsewhere it ends with the last whole block, by design."
    )
    return Finding(cause="inside-block", text=text)


def _elsewhere(probe: Probe, earlier: Sequence[Probe]) -> Finding | None:
    if not probe.lookups:
        return Finding(
            cause="no-lookup",
            text="vLLM asked no group for this prompt's blocks.",
            advice="It skips the cache for a model that pools over all tokens. For any other "
            "model, look at the patches to vllm/v1/core on this host.",
        )
    if all(probe.engine != each.engine for each in earlier):
        return Finding(
            cause="other-engine",
            text="It went to another engine than the probes before it, and each data-parallel "
            "engine has a cache of its own.",
            advice="Route the prompts that share a prefix to one engine.",
        )
    return None


def _in_lookups(layout: Layout, probe: Probe, earlier: Sequence[Probe]) -> Finding:
    if (reach := probe.lookups[0].max_tokens) < possible_hit(layout, probe):
        text = f"The lookup was allowed only the first {reach:,} of {probe.tokens:,} tokens."
        return Finding(cause="range-cut", text=text, advice=_SUSPECT_PATCH)
    # Each lookup starts from the hit of the last, so the one to blame is the one that lost most.
    worst = max(probe.lookups, key=lambda lookup: reachable_hit(layout, probe, lookup) - lookup.hit)
    gaps = gaps_of(layout, probe, worst)
    if lacking := [gap for gap in gaps if gap.missing]:
        same_cache = [each for each in earlier if each.engine == probe.engine]
        return _lacking(layout, probe, lacking, same_cache)
    if not gaps:
        text = f"The groups found more than the {probe.hit:,} tokens that the scheduler was given."
        return Finding(cause="not-found", text=text, advice=_SUSPECT_PATCH)
    text = (
        f"{worst.manager} found {worst.hit:,} tokens for {_named(gaps)}, although the "
        f"{numbered('block', gaps[0].needed)} that a longer hit needs were in the cache."
    )
    return _about(gaps, "not-found", text, "")


def _lacking(layout: Layout, probe: Probe, gaps: list[Gap], earlier: Sequence[Probe]) -> Finding:
    gap, group = gaps[0], gaps[0].group
    target = reachable_hit(layout, probe, gap.lookup)
    fact = (
        f"For a hit of {target:,} tokens, {_named(gaps)} must have "
        f"{numbered('block', gap.needed)}{_because(gap)}. The cache lacked "
        f"{numbered('block', gap.missing)}, which cut every group's hit to {gap.lookup.hit:,}."
    )
    if all(any(block in each.kept(group.id) for each in earlier) for block in gap.missing):
        text = f"{fact} An earlier probe had stored what was missing, so it was evicted since."
        advice = (
            f"The pool has {layout.pool_blocks:,} blocks for all groups and all clients. Give the "
            "KV cache more memory, or trace while the server is quiet."
        )
        return _about(gaps, "evicted", text, advice)
    if _is_sparse(layout, group):
        text = f"{fact} {_retained(layout, probe, gap)}"
        return _about(gaps, "retention", text, _retention_advice(layout, group))
    if group.is_mamba:
        return _about(gaps, "not-stored", f"{fact} No state was saved there.", _MAMBA_STEPS)
    text = f"{fact} No call of cache_blocks for an earlier probe had stored what was missing."
    return _about(gaps, "not-stored", text, _SUSPECT_PATCH)


def _because(gap: Gap) -> str:
    if gap.group.is_mamba:
        return " (the state at that point)"
    if not (gap.group.is_sliding and gap.group.window):
        return ""
    extra = ", and one block that is dropped for the drafter" if gap.lookup.drops_last_block else ""
    return f" (the window of {gap.group.window:,} tokens{extra})"


def _is_sparse(layout: Layout, group: Group) -> bool:
    interval = layout.retention_interval
    if interval is None or not (group.is_sliding or group.is_mamba):
        return False
    return interval == 0 or interval > _dense_interval(layout, group)


def _dense_interval(layout: Layout, group: Group) -> int:
    """The longest retention interval that still keeps all that a hit can use."""
    return max((group.window or 0) // layout.scheduler_block, 1) * layout.scheduler_block


def _retained(layout: Layout, probe: Probe, gap: Gap) -> str:
    interval = layout.retention_interval
    what = "state" if gap.group.is_mamba else "window"
    where = f"every {interval:,} tokens and " if interval else ""
    rule = (
        f"With retention interval {interval}, vLLM keeps a {what} only {where}at a prompt's end, "
        "or where a lookup has missed before"
    )
    if probe.name in FORKS:
        return f"{rule}; this prompt parts from the first before its end."
    if layout.drafter:
        return f"{rule}; the drafter moves the hit back from that end."
    return f"{rule}."


def _retention_advice(layout: Layout, group: Group) -> str:
    advice = (
        f"Serve with {retention_set_to(layout, _dense_interval(layout, group))}. A larger multiple "
        f"of {layout.scheduler_block:,} takes less of the cache, and can lose as many tokens of a "
        "hit."
    )
    return f"{advice} {_MAMBA_STEPS}" if group.is_mamba else advice


def _named(gaps: Sequence[Gap]) -> str:
    return groups_named([gap.group for gap in gaps])


def _about(gaps: Sequence[Gap], cause: Cause, text: str, advice: str) -> Finding:
    return Finding(cause=cause, groups=(*(g.group.id for g in gaps),), text=text, advice=advice)
