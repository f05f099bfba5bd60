"""`health`: the new process is the one that answers, and it finishes a real request.

Also what is asked of a server before it is stopped.
"""

import time

from sparkctl.checks.client import connect, read_models
from sparkctl.checks.config import ChecksConfig
from sparkctl.checks.failures import ProbeFailed
from sparkctl.checks.prometheus import glance_at_metrics
from sparkctl.checks.server import Server
from sparkctl.checks.verdict import Verdict, failed, one_line, passed, skipped
from sparkctl.checks.watch import CHECK, FOREIGN_HINT, KEY_HINT, Starts, WatchedServer
from sparkctl.errors import Refused
from sparkctl.text import counted

_RUNNING_SERVER_TIMEOUT = 10
# The kernel gives the boot time, from which a process's start is reckoned, in whole seconds.
_CLOCK_SLACK = 2
_URL_HINT = (
    "Check vllm_url. For a certificate of your own, set vllm_ca_file to its path on the host."
)
_WORK = {"generate": "a completion", "embed": "an embedding", "pool": "a pooling request"}


def preflight(server: Server, config: ChecksConfig) -> None:
    """Refuse settings under which a sound release would fail. A server that is down passes."""
    if not config.any_on:
        return
    try:
        read_models(server, _RUNNING_SERVER_TIMEOUT)
    except ProbeFailed as failure:
        if failure.misconfigured:
            raise Refused(f"the server can't be asked: {failure}", _URL_HINT) from failure
        if not failure.status and (elsewhere := next(iter(server.status().values())).elsewhere):
            cause = f"the server runs, but it listens on {elsewhere}, and not at vllm_url"
            raise Refused(cause, "Correct vllm_url in the inventory.") from failure
        if failure.unauthorized:
            raise Refused(f"the server wants another API key: {failure}", KEY_HINT) from failure
        if 200 <= failure.status < 500 and not failure.busy:
            hint = "vllm_url should be the server's address as the host sees it, without /v1."
            raise Refused(f"what answers at vllm_url is not vLLM: {failure}", hint) from failure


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


def await_health(server: Server, config: ChecksConfig, *, replaces: Starts | None) -> Verdict:
    """Wait for the start that follows the ones in `replaces`; with None, judge what runs now."""
    if not config.any_on:
        return skipped(CHECK, "the checks are off")
    began = time.monotonic()
    watched = WatchedServer(server, replaces)
    timeout = config.health.timeout
    if replaces is None:
        timeout = min(timeout, _RUNNING_SERVER_TIMEOUT)
    if fault := _await_answer(watched, timeout):
        return fault
    waited = time.monotonic() - began
    if not config.runs(CHECK):
        return skipped(CHECK, "turned off; waited only for /health")
    if replaces is not None and (fault := _older_process(server)):
        return fault
    server.progress("waiting for a first answer")
    try:
        client = connect(watched, config.health.request_timeout)
    except ProbeFailed as failure:
        return watched.explain(failure)
    if fault := watched.fault():
        return fault
    if client.task == "other":
        return skipped(CHECK, "/health answers, but there is no completion or pooling route to try")
    took = time.monotonic() - began - waited
    ready = "" if replaces is None else f"ready after {waited:.1f} s; "
    verdict = passed(CHECK, f"{ready}finished {_WORK[client.task]} in {took:.1f} s")
    return verdict.showing({"ready_seconds": waited, "request_seconds": took})


def _await_answer(server: WatchedServer, timeout: float) -> Verdict | None:
    began = time.monotonic()
    server.progress("waiting for the model to load")
    patience = 1.0
    while not (fault := server.fault()):
        reply = server.http("/health", timeout=patience)
        if reply.status == 200:
            return server.fault()
        if reply.misconfigured:
            return failed(CHECK, f"the server can't be asked: {one_line(reply.error)}", _URL_HINT)
        waited = time.monotonic() - began
        if waited >= timeout:
            last = f"status {reply.status}" if reply.status else one_line(reply.error)
            hint = "A model that is still loading needs a longer checks.health.timeout."
            return failed(CHECK, f"/health did not answer within {timeout:g} s ({last})", hint)
        # Short requests keep an exit in sight, but a loaded host must get its chance to answer.
        patience = min(patience * 2, 8) if reply.seconds >= patience * 0.9 else 1.0
        server.sleep(min(0.02 + waited / 10, 0.5))
    return fault


def _older_process(server: Server) -> Verdict | None:
    """Where a service can't tell who holds its port, the answering process's age does."""
    started_at = next(iter(server.status().values())).started_at
    answering = glance_at_metrics(server).total("process_start_time_seconds")
    if started_at is None or answering is None or answering >= started_at - _CLOCK_SLACK:
        return None
    age = f"{started_at - answering:,.0f} s"
    return failed(CHECK, f"the process that answers is {age} older than this start", FOREIGN_HINT)
