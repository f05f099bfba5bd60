"""A run of `verify` in Prometheus' text format, for the node exporter's textfile collector."""

from collections.abc import Mapping
from functools import partial
from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from sparkctl.checks import Outcome, Verdict
from sparkctl.deploy.results import HostReport, Report
from sparkctl.errors import Exit
from sparkctl.text import printable

HELP = {
    "verify_success": "1 if everything held on every host.",
    "verify_exit_code": "The exit code of `sparkctl verify`.",
    "verify_timestamp_seconds": "When it ended.",
    "verify_duration_seconds": "How long it took.",
    "host_verified": "1 if everything held on the host.",
    "host_reachable": "1 if the host was reached and its state was read.",
    "host_running": "1 if its server runs.",
    "host_info": "Its release and its version of vLLM.",
    "check_outcome": "1 for the outcome that the check had, and 0 for the others.",
    "check_blocking": "1 if the check failed the host, and was more than a warning.",
    "check_value": "A figure that the check measured.",
}


class _Gauges:
    def __init__(self, labels: Mapping[str, str]) -> None:
        self._labels = labels
        self._registry = CollectorRegistry()
        self._gauges: dict[str, Gauge] = {}

    def set(self, metric: str, value: float, /, **labels: str) -> None:
        labels = {name: printable(text) for name, text in {**self._labels, **labels}.items()}
        if metric not in self._gauges:
            name = f"sparkctl_{metric}"
            self._gauges[metric] = Gauge(name, HELP[metric], [*labels], registry=self._registry)
        gauge = self._gauges[metric]
        (gauge.labels(**labels) if labels else gauge).set(value)

    def set_run(self, exit_code: Exit, ended_at: float) -> None:
        self.set("verify_success", exit_code == Exit.OK)
        self.set("verify_exit_code", exit_code)
        self.set("verify_timestamp_seconds", round(ended_at))

    def text(self) -> str:
        return generate_latest(self._registry).decode()


def to_metrics(report: Report, labels: Mapping[str, str] | None = None) -> str:
    """Every sample gets `labels`, which keep the files of several cron jobs from colliding."""
    gauges = _Gauges(labels or {})
    gauges.set_run(report.exit_code, report.started_at + report.seconds)
    gauges.set("verify_duration_seconds", report.seconds)
    for name, host in report.hosts.items():
        _set_host(gauges, name, host)
        for verdict in host.checks:
            _set_check(gauges, name, verdict)
    return gauges.text()


def metrics_without_report(exit_code: Exit, at: float, labels: Mapping[str, str]) -> str:
    gauges = _Gauges(labels)
    gauges.set_run(exit_code, at)
    return gauges.text()


def _set_host(gauges: _Gauges, name: str, host: HostReport) -> None:
    put = partial(gauges.set, host=name)
    put("host_verified", host.outcome == "verified")
    put("host_reachable", host.before is not None)
    if host.running is not None:
        put("host_running", host.running)
    if host.release is not None:
        put("host_info", 1, release=host.release, vllm_version=host.vllm_version or "")


def _set_check(gauges: _Gauges, host: str, verdict: Verdict) -> None:
    put = partial(gauges.set, host=host, check=verdict.check)
    for outcome in get_args(Outcome):
        put("check_outcome", verdict.outcome == outcome, outcome=outcome)
    put("check_blocking", verdict.blocking)
    for name, value in verdict.numbers.items():
        put("check_value", value, name=name)
