"""`health`: the new process is the one that answers, and it finishes a real request."""

import time
from collections.abc import Mapping

from sparkctl.agent.messages import ServiceStatus
from sparkctl.checks.causes import root_cause
from sparkctl.checks.client import ProbeFailed, connect, one_line, read_metrics, read_model
from sparkctl.checks.config import ChecksConfig
from sparkctl.checks.server import Server
from sparkctl.checks.verdict import Verdict, failed, passed, skipped
from sparkctl.errors import Refused

CHECK = "health"
_KEY_HINT = "Set vllm_api_key in the inventory to the key that the server was started with."
_FROZEN_HINT = "The engine may be frozen. If it is only slow, raise checks.health.request_timeout."
_FOREIGN_HINT = "Stop that process, or point vllm_url at the port that this service uses."
_RUNNING_SERVER_TIMEOUT = 10
# The kernel gives the boot time, from which a process's start is reckoned, in whole seconds.
_CLOCK_SLACK = 2
_LOG_LINES = 400
_WORK = {"generate": "a completion", "embed": "an embedding", "pool": "a pooling request"}

Starts = Mapping[str, str | None]


def preflight(server: Server, config: ChecksConfig) -> None:
    """Refuse settings under which a sound release would fail. A server that is down passes."""
    if not config.any_on:
        return
    try:
        read_model(server, _RUNNING_SERVER_TIMEOUT)
    except ProbeFailed as failure:
        if failure.unauthorized:
            raise Refused(f"the server wants another API key: {failure}", _KEY_HINT) from failure
        if 200 <= failure.status < 500 and not failure.busy:
            hint = "vllm_url should be the server's address as the host sees it, without /v1."
            raise Refused(f"what answers at vllm_url is not vLLM: {failure}", hint) from failure


def await_health(server: Server, config: ChecksConfig, *, replaces: Starts | None) -> Verdict:
    """Wait for the start that follows the ones in `replaces`; with None, judge what runs now."""
    if not config.any_on:
        return skipped(CHECK, "the checks are off")
    began = time.monotonic()
    watch = Watch(server, replaces)
    timeout = config.health.timeout
    if replaces is None:
        timeout = min(timeout, _RUNNING_SERVER_TIMEOUT)
    if fault := _await_answer(watch, timeout):
        return fault
    waited = time.monotonic() - began
    if not config.runs(CHECK):
        return skipped(CHECK, "turned off; waited only for /health")
    try:
        if replaces is not None and (fault := _older_process(server)):
            return fault
        server.progress("waiting for a first answer")
        client = connect(server, config.health.request_timeout)
    except ProbeFailed as failure:
        return watch.explain(failure)
    if fault := watch.fault():
        return fault
    if client.task == "other":
        return skipped(CHECK, "/health answers, but there is no completion or pooling route to try")
    took = time.monotonic() - began - waited
    ready = "" if replaces is None else f"ready after {waited:.1f} s; "
    verdict = passed(CHECK, f"{ready}finished {_WORK[client.task]} in {took:.1f} s")
    return verdict.showing({"ready_seconds": waited, "request_seconds": took})


class Watch:
    """Notices when any rank stops being the process that it was at the first look."""

    def __init__(self, server: Server, replaces: Starts | None = None) -> None:
        self.server = server
        self._replaces = replaces
        self._first: dict[str, ServiceStatus] = {}

    def fault(self) -> Verdict | None:
        statuses = self.server.status()
        for host, status in statuses.items():
            who = f"the server on {host}" if len(statuses) > 1 else "the server"
            if status.foreign:
                return failed(
                    CHECK, f"another process has the port: {status.foreign}", _FOREIGN_HINT
                )
            if problem := self._problem(host, status):
                cause = self._cause(host, status.detail)
                return failed(CHECK, f"{who} {problem}" + (f": {cause}" if cause else ""))
        return None

    def explain(self, failure: ProbeFailed) -> Verdict:
        """The verdict on a server that could not finish the simplest request."""
        if failure.unauthorized:
            return failed(CHECK, str(failure), _KEY_HINT)
        # An engine's death reaches its clients a moment before it ends its parent.
        self.server.sleep(0.3)
        if fault := self.fault():
            return fault
        fatal = "encountered a fatal error"
        for host, found in self.server.search_log([fatal]).items():
            if found.get(fatal):
                return failed(CHECK, f"the engine died: {self._cause(host)}")
        return failed(CHECK, str(failure), _FROZEN_HINT if failure.status == 0 else "")

    def _problem(self, host: str, status: ServiceStatus) -> str:
        first = self._first.setdefault(host, status)
        if not status.running:
            return "is not running" if self._replaces is None and status is first else "exited"
        restarted = first.start_id is not None and status.start_id != first.start_id
        if restarted or status.restarts > (first.restarts if self._replaces is None else 0):
            return "crashed, and its restart policy started it again"
        if status.start_id is None:
            return ""
        if self._replaces is not None and status.start_id == self._replaces.get(host):
            return "is still the process from before the restart"
        if first.start_id is None:
            self._first[host] = status
        return ""

    def _cause(self, host: str, ending: str = "") -> str:
        return one_line(root_cause(self.server.log_tail(_LOG_LINES).get(host, ()), ending), 400)


def _await_answer(watch: Watch, timeout: float) -> Verdict | None:
    server = watch.server
    began = time.monotonic()
    server.progress("waiting for the model to load")
    patience = 1.0
    while not (fault := watch.fault()):
        reply = server.http("/health", timeout=patience)
        if reply.status == 200:
            return watch.fault()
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
    answering = read_metrics(server).total("process_start_time_seconds")
    if started_at is None or answering is None or answering >= started_at - _CLOCK_SLACK:
        return None
    age = f"{started_at - answering:,.0f} s"
    return failed(CHECK, f"the process that answers is {age} older than this start", _FOREIGN_HINT)
