"""Benchmarks that need a GPU. They run under vLLM's interpreter, and need nothing of sparkctl."""

import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
SUITE = CHECKOUT / "tests/kernel/suite"
# First, so that a patch set that is rolled out on this host doesn't stand in for the checkout's.
sys.path[:0] = map(
    str, [SUITE, *(CHECKOUT / "patchsets" / n for n in ("topk-topp", "fast-lm-head"))]
)
