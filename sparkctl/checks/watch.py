"""Notices when any rank stops being the process that it was at the first look."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, TypeVar

from sparkctl.agent.messages import Call, HttpReply, Replay, ServiceStatus
from sparkctl.checks.causes import root_cause
from sparkctl.checks.failures import ProbeFailed
from sparkctl.checks.server import Server
from sparkctl.checks.verdict import Verdict, failed, one_line

CHECK = "health"
KEY_HINT = "Set vllm_api_key in the inventory to the key that the server was started with."
FOREIGN_HINT = "Stop that process, or point vllm_url at the port that this service uses."
_FROZEN_HINT = "The engine may be frozen. If it is only slow, raise checks.health.request_timeout."
_LOG_LINES = 400
_LOOK_EVERY = 1

R = TypeVar("R")
Starts = Mapping[str, str | None]


class WatchedServer:
    """A `Server` that can say what became of its processes."""

    def __init__(self, server: Server, replaces: Starts | None = None) -> None:
        self._server = server
        self._replaces = replaces
        self._first: dict[str, ServiceStatus] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._server, name)

    def http(
        self, path: str, body: Mapping[str, object] | None = None, *, timeout: float
    ) -> HttpReply:
        request = partial(self._server.http, path, body, timeout=timeout)
        return self._watching(request, lambda reply: reply)

    def replay(self, calls: Sequence[Call], *, width: int, watch: bool, timeout: float) -> Replay:
        request = partial(self._server.replay, calls, width=width, watch=watch, timeout=timeout)
        return self._watching(request, lambda reply: Replay((reply,) * len(calls), 0))

    def _watching(self, request: Callable[[], R], instead: Callable[[HttpReply], R]) -> R:
        """Rank 0's exit ends a request. A worker's can leave it hanging, so look meanwhile."""
        if len(self._first) < 2:
            return request()
        reply = _in_background(request)
        while not wait([reply], _LOOK_EVERY).done:
            if (fault := self.fault()) and not reply.done():
                return instead(HttpReply(0, error=fault.summary))
        return reply.result()

    def fault(self) -> Verdict | None:
        statuses = self._server.status()
        for host, status in statuses.items():
            self._first.setdefault(host, status)
        for host, status in statuses.items():
            who = f"the server on {host}" if len(statuses) > 1 else "the server"
            if status.foreign:
                summary = f"another process has the port: {status.foreign}"
                return failed(CHECK, summary, FOREIGN_HINT)
            if problem := self._problem(host, status):
                cause = self._cause(host, status.detail)
                return failed(CHECK, f"{who} {problem}" + (f": {cause}" if cause else ""))
        return None

    def explain(self, failure: ProbeFailed) -> Verdict:
        """The verdict on a server that could not finish the simplest request."""
        if failure.unauthorized:
            return failed(CHECK, str(failure), KEY_HINT)
        # An engine's death reaches its clients a moment before it ends its parent.
        self._server.sleep(0.3)
        if fault := self.fault():
            return fault
        fatal = "encountered a fatal error"
        for host, found in self._server.search_log([fatal]).items():
            if found.get(fatal):
                return failed(CHECK, f"the engine died: {self._cause(host)}")
        return failed(CHECK, str(failure), _FROZEN_HINT if failure.status == 0 else "")

    def _problem(self, host: str, status: ServiceStatus) -> str:
        first = self._first[host]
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
        return one_line(root_cause(self._server.log_tail(_LOG_LINES).get(host, ()), ending), 400)


def _in_background(request: Callable[[], R]) -> "Future[R]":
    """In a daemon thread, unlike an executor's, so that one that hangs can be left behind."""
    reply: Future[R] = Future()

    def send() -> None:
        try:
            reply.set_result(request())
        except BaseException as error:
            reply.set_exception(error)

    threading.Thread(target=send, daemon=True).start()
    return reply
