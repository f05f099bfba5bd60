"""Traces on a terminal: the groups, a map of each probe's blocks, and the diagnosis."""

from collections.abc import Sequence

from rich.text import Text

from sparkctl.cli.output import console, say, styled
from sparkctl.cli.views.layout import show_columns, show_prose
from sparkctl.text import counted
from sparkctl.trace import Comparison, Trace, blockmap
from sparkctl.trace.gaps import possible_hit
from sparkctl.trace.model import Group, Layout, Probe, Ranges, Store, blocks_in
from sparkctl.trace.wording import kind_of, numbered, retention_of, spans

_MARK_STYLES = {
    blockmap.HIT: "green",
    blockmap.UNUSED: "yellow",
    blockmap.BEYOND: "cyan",
    blockmap.MISSING: "bold red",
    blockmap.ABSENT: "dim",
}
_OUTCOME_STYLES = {"hits": "green", "misses": "red", "faulty": "red", "unknown": "yellow"}


def show_trace(label: str, trace: Trace, verbose: int) -> None:
    say(f"{label}: {trace.model} on vLLM {trace.layout.vllm_version}", "bold")
    _show_layout(trace.layout, verbose)
    if trace.probes:
        say("\n  Each row is a lookup: groups, manager, blocks, tokens in range -> tokens hit.")
        say(f"  Each character is {blockmap.cell_tokens(trace):,} tokens:")
        keys = [_coloured(mark) + styled(f" {text}") for mark, text in blockmap.LEGEND.items()]
        for line in (keys[:3], keys[3:]):
            console().print(Text("  ") + Text("   ").join(line), soft_wrap=True)
    for probe in trace.probes:
        _show_probe(trace, probe, verbose)
    say()
    diagnosis = trace.diagnosis
    show_prose("", diagnosis.summary, f"bold {_OUTCOME_STYLES[diagnosis.outcome]}")
    for finding in diagnosis.findings:
        probes = f" ({', '.join(finding.probes)})" if finding.probes else ""
        say(f"  {finding.cause}{probes}", "bold")
        show_prose("    ", finding.text)
        if finding.advice:
            show_prose("    ", finding.advice, "cyan")
    say()


def show_comparison(comparison: Comparison) -> None:
    rows = [[name, *values] for name, values in comparison.settings.items()]
    for name, hits in comparison.hits.items():
        rows.append([name, *(f"{hit[0]:,} of {hit[1]:,}" if hit else "-" for hit in hits)])
    say("Side by side", "bold")
    show_columns(["", *comparison.runs], [[(cell, "") for cell in row] for row in rows], indent=2)
    for conclusion in comparison.conclusions:
        show_prose("", conclusion, "bold")


def _show_layout(layout: Layout, verbose: int) -> None:
    say(
        f"  {layout.coordinator}: scheduler block {layout.scheduler_block:,}, hash block "
        f"{layout.hash_block:,}, {layout.pool_blocks:,} blocks in the pool"
    )
    drafter = "a drafter" if layout.drafter else "no drafter"
    if layout.hash_lookahead:
        drafter += f", hashes look {counted(layout.hash_lookahead, 'token')} ahead"
    if layout.reprefillable_tokens:
        drafter += f", {counted(layout.reprefillable_tokens, 'token')} may be prefilled again"
    say(f"  retention interval {retention_of(layout)}, {drafter}")
    rows = [[(cell, "") for cell in _group_cells(group, verbose)] for group in layout.groups]
    show_columns(["GROUP", "KIND", "BLOCK", "WINDOW", "DRAFTER", "LAYERS"], rows, indent=2)


def _group_cells(group: Group, verbose: int) -> list[str]:
    layers = group.layers if verbose or len(group.layers) < 2 else (group.layers[0], "...")
    return [
        str(group.id),
        kind_of(group),
        f"{group.block_size:,}",
        f"{group.window:,}" if group.window else "-",
        "its layers" if group.draft_layers else "yes" if group.drafter else "no",
        f"{len(group.layers)}: {', '.join(layers)}",
    ]


def _show_probe(trace: Trace, probe: Probe, verbose: int) -> None:
    say(
        f"\n  {probe.name}: {probe.tokens:,} tokens, {probe.shared:,} seen before; "
        f"hit {probe.hit:,} of a possible {possible_hit(trace.layout, probe):,}",
        "bold",
    )
    rows = list(blockmap.rows_of(trace, probe))
    labels = [f"{spans(row.groups)} {row.lookup.manager}" for row in rows]
    width = max((len(row.cells) for row in rows), default=0)
    for label, row in zip(labels, rows, strict=True):
        line = styled(f"    {label:{max(map(len, labels))}}  ") + _coloured(f"{row.cells:{width}}")
        console().print(line + styled(f"  {_lookup_text(row)}"), soft_wrap=True)
    if verbose:
        for call in probe.cache_blocks:
            _show_calls([call], verbose)
    elif probe.cache_blocks:
        _show_calls(probe.cache_blocks, verbose)


def _show_calls(calls: Sequence[Store], verbose: int) -> None:
    tokens = ", ".join(str(call.tokens) for call in calls)
    say(f"    cache_blocks({tokens}) left {_left_by(calls[-1], verbose)}", "dim")


def _lookup_text(row: blockmap.Row) -> str:
    lookup, cached = row.lookup, row.cached
    text = f"{lookup.max_tokens:,} -> {lookup.hit:,}"
    if lookup.drops_last_block:
        text += " (drops one)"
    if cached.within:
        text += f"; within {_spans(cached.within)}"
    if cached.beyond:
        text += f"; beyond {_spans(cached.beyond)}"
    if cached.partial:
        text += f"; part of a block at token {spans(cached.partial)}"
    return text


def _left_by(call: Store, verbose: int) -> str:
    alike: dict[str, list[int]] = {}
    for stored in call.groups:
        blocks = _spans(stored.cached) + (f" of {stored.counted:,} counted" if verbose else "")
        alike.setdefault(blocks, []).append(stored.group)
    return "; ".join(f"{blocks} in {numbered('group', ids)}" for blocks, ids in alike.items())


def _spans(ranges: Ranges) -> str:
    return spans(blocks_in(ranges))


def _coloured(cells: str) -> Text:
    return Text.assemble(*((mark, _MARK_STYLES.get(mark, "")) for mark in cells))
