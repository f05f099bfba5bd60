"""Why a server's prefix cache hits or misses."""

from sparkctl.trace.comparison import Comparison, compare
from sparkctl.trace.model import Finding, Trace
from sparkctl.trace.tracing import Traced, load_traces, trace_fleet

__all__ = ["Comparison", "Finding", "Trace", "Traced", "compare", "load_traces", "trace_fleet"]
