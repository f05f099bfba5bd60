"""Measurements in, verdicts out."""

from importlib import import_module
from typing import TYPE_CHECKING

from sparkctl.checks.causes import root_cause
from sparkctl.checks.config import CHECK_NAMES, ChecksConfig
from sparkctl.checks.draining import drain
from sparkctl.checks.expectation import Expectation
from sparkctl.checks.health import await_health, preflight
from sparkctl.checks.server import Server
from sparkctl.checks.verdict import Outcome, Row, Verdict

if TYPE_CHECKING:
    from sparkctl.checks.evidence import Evidence
    from sparkctl.checks.suite import Judgement, judge, measure_baseline

__all__ = [
    "CHECK_NAMES",
    "ChecksConfig",
    "Evidence",
    "Expectation",
    "Judgement",
    "Outcome",
    "Row",
    "Server",
    "Verdict",
    "await_health",
    "drain",
    "judge",
    "measure_baseline",
    "preflight",
    "root_cause",
]

# These bring in every probe's models, which a play without checks never needs.
_SLOW_TO_IMPORT = {
    "Evidence": "evidence",
    "Judgement": "suite",
    "judge": "suite",
    "measure_baseline": "suite",
}

if not TYPE_CHECKING:  # or a type checker would take any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _SLOW_TO_IMPORT:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_SLOW_TO_IMPORT[name]}"), name)
