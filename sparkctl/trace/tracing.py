"""`trace`: add the tracer to each unit, probe it, and take the tracer out again."""

from dataclasses import dataclass
from functools import partial

from sparkctl.commands.trial import try_out
from sparkctl.deploy.results import Report
from sparkctl.deploy.run import Run
from sparkctl.errors import BadInput, Refused
from sparkctl.patching import PatchSet, Tree, find_patchset
from sparkctl.trace.model import Trace
from sparkctl.trace.probing import trace_server
from sparkctl.trace.prompts import SHORTEST

TRACER = "cache-trace"


@dataclass(frozen=True)
class Traced:
    report: Report
    traces: dict[str, Trace]
    """By rank 0's name. A unit without one has its problems in the report."""


def trace_fleet(run: Run, tokens: int | None) -> Traced:
    if tokens is not None and tokens < SHORTEST:
        raise BadInput(f"a probe needs at least {SHORTEST} tokens, not {tokens}")
    tracer = find_patchset(TRACER, run.selection.project)
    work = partial(trace_server, tokens=tokens)
    traces = try_out(run, tracer, work, vet=partial(require_hooks, tracer))
    for host, trace in traces.items():
        if tokens and trace.probes and (length := trace.probes[0].tokens) < tokens:
            run.warn([host], f"the model has no room for {tokens:,} tokens; probed with {length:,}")
    return Traced(run.finish(), traces)


def require_hooks(tracer: PatchSet, tree: Tree) -> None:
    """Refuse a build that lacks a line that the tracer hooks into, and quote that line."""
    missing = []
    for variant in tracer.variants:
        edits = [edit for edit in variant.edits if not edit.optional]
        files = tree.read(sorted({edit.file for edit in edits}))
        missing.append([e for e in edits if e.find.encode() not in (files[e.file] or b"")])
    if fewest := min(missing, key=len):
        hooks = "".join(f"\n  {edit.file}: {edit.find.strip()}" for edit in fewest)
        raise Refused(
            f"vLLM {tree.vllm_version} on this host lacks hooks that the tracer needs:{hooks}",
            "Nothing was restarted. The tracer fits the official vLLM 0.26 to 0.35. A copy of "
            f"{TRACER} in the project's patchsets/ is used in place of the bundled one.",
        )
