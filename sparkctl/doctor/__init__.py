"""Checks that sparkctl can work on each host, and finds the servers that already run there."""

from sparkctl.doctor.report import Finding, Report, Suggestion
from sparkctl.doctor.visit import diagnose

__all__ = ["Finding", "Report", "Suggestion", "diagnose"]
