"""Traces from the JSON of an earlier run."""

from pathlib import Path

from pydantic import ValidationError

from sparkctl.checks.verdict import Record
from sparkctl.documents import read_text
from sparkctl.errors import BadInput
from sparkctl.trace.model import Trace

_HINT = "`sparkctl trace --save FILE` writes one, and so does `--json`."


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
        raise BadInput(f"{path}: not a saved trace ({problem})", _HINT) from None
    if not traces:
        raise BadInput(f"{path}: that run ended without a trace")
    return {f"{path}:{host}" if len(traces) > 1 else str(path): t for host, t in traces.items()}
