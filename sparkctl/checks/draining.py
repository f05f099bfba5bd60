"""Lets requests in flight end before a stop."""

import time

from sparkctl.checks.prometheus import glance_at_metrics
from sparkctl.checks.server import Server
from sparkctl.text import counted


def drain(server: Server, timeout: float) -> int:
    """Wait for the server to fall idle, and return how many requests it still has."""
    deadline = time.monotonic() + timeout
    while (requests := _in_flight(server)) and time.monotonic() < deadline:
        server.progress(f"waiting for {counted(requests, 'request')} to end")
        server.sleep(0.2)
    return requests


def _in_flight(server: Server) -> int:
    metrics = glance_at_metrics(server)
    gauges = ("vllm:num_requests_running", "vllm:num_requests_waiting")
    return round(sum(metrics.total(gauge) or 0 for gauge in gauges))
