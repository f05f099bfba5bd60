"""Measurements in, verdicts out."""

from sparkctl.checks.causes import root_cause
from sparkctl.checks.config import ACCEPTABLE, CHECK_NAMES, ChecksConfig
from sparkctl.checks.evidence import Evidence
from sparkctl.checks.health import await_health, drain, preflight
from sparkctl.checks.intervals import Figure
from sparkctl.checks.logs import Expectation
from sparkctl.checks.proof import completed, figures, measure, verdicts_for
from sparkctl.checks.server import Server
from sparkctl.checks.suite import Judgement, judge, measure_baseline, verify
from sparkctl.checks.verdict import Example, Outcome, Row, Verdict
from sparkctl.checks.workload import Workload, load_workload

__all__ = [
    "ACCEPTABLE",
    "CHECK_NAMES",
    "ChecksConfig",
    "Evidence",
    "Example",
    "Expectation",
    "Figure",
    "Judgement",
    "Outcome",
    "Row",
    "Server",
    "Verdict",
    "Workload",
    "await_health",
    "completed",
    "drain",
    "figures",
    "judge",
    "load_workload",
    "measure",
    "measure_baseline",
    "preflight",
    "root_cause",
    "verdicts_for",
    "verify",
]
