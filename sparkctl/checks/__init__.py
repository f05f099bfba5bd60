"""Measurements in, verdicts out."""

from sparkctl.checks.causes import root_cause
from sparkctl.checks.config import CHECK_NAMES, ChecksConfig
from sparkctl.checks.draining import drain
from sparkctl.checks.evidence import Evidence
from sparkctl.checks.health import await_health, preflight
from sparkctl.checks.logs import Expectation
from sparkctl.checks.server import Server
from sparkctl.checks.suite import Judgement, judge, measure_baseline
from sparkctl.checks.verdict import Outcome, Row, Verdict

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
