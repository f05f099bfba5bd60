"""Checks that sparkctl can work on each host, and finds the servers that already run there."""

from sparkctl.doctor.diagnosis import diagnose
from sparkctl.doctor.findings import Finding, Report, Suggestion

__all__ = ["Finding", "Report", "Suggestion", "diagnose"]
