"""Gets traces: from servers, by adding the tracer for a while, or from an earlier run's JSON."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from sparkctl.checks.verdict import Record
from sparkctl.commands.trial import try_out
from sparkctl.deploy.results import Report
from sparkctl.deploy.run import Run
from sparkctl.documents import read_text
from sparkctl.errors import BadInput, Refused
from sparkctl.patching import PatchSet, Tree, find_patchset
from sparkctl.trace.model import Trace
from sparkctl.trace.probing import trace_server
from sparkctl.trace.prompts import MIN_TOKENS

TRACER = "cache-trace"
_SAVE_HINT = "`sparkctl trace --save FILE` writes one, and so does `--json`."


@dataclass(frozen=True)
class Traced:
    report: Report
    traces: dict[str, Trace]
    """By rank 0's name. A unit without one has its problems in the report."""


def trace_fleet(run: Run, tokens: int | None) -> Traced:
    if tokens is not None and tokens < MIN_TOKENS:
        raise BadInput(f"a probe needs at least {MIN_TOKENS} tokens, not {tokens}")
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


class _Saved(Record):
    traces: dict[str, Trace]


def load_traces(path: Path) -> dict[str, Trace]:
    """By a label that names the file, and the host too if it has several."""
    try:
        traces = _Saved.model_validate_json(read_text(path)).traces
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        problem = f"{where}: {first['msg']}" if where else first["msg"]
        raise BadInput(f"{path}: not a saved trace ({problem})", _SAVE_HINT) from None
    if not traces:
        raise BadInput(f"{path}: that run ended without a trace")
    return {f"{path}:{host}" if len(traces) > 1 else str(path): t for host, t in traces.items()}
