"""A unit, as the checks see it."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from http import HTTPStatus
from typing import TypeVar

from sparkctl.agent.host import Host
from sparkctl.agent.messages import Call, CommandResult, HttpReply, Replay, ServiceStatus
from sparkctl.agent.settings import Launch
from sparkctl.deploy.link import Link
from sparkctl.deploy.unit import Unit
from sparkctl.release.keys import carries_its_key

R = TypeVar("R")
_GLANCE_TIMEOUT = 10


class UnitServer:
    def __init__(self, unit: Unit, launch: Launch, *, cancellable: bool = True) -> None:
        """`launch` is rank 0's. An undo can't be cancelled: it is what a cancellation asks for."""
        self._unit, self._launch = unit, launch
        self._redact = unit.run.redact
        self._poll = unit.run.raise_if_cancelled if cancellable else lambda: None

    def http(
        self, path: str, body: Mapping[str, object] | None = None, *, timeout: float
    ) -> HttpReply:
        head, headers = self._unit.head, self._headers()
        data = None if body is None else json.dumps(body).encode()
        self._poll()
        return head.call_until(
            self._poll,
            Host.http,
            path,
            data,
            headers,
            timeout=timeout,
            ca_file=self._launch.ca_file,
        )

    def replay(self, calls: Sequence[Call], *, width: int, watch: bool, timeout: float) -> Replay:
        head, headers = self._unit.head, self._headers()
        self._poll()
        return head.call_until(
            self._poll, Host.replay, calls, headers, width, watch, timeout=timeout
        )

    def status(self) -> Mapping[str, ServiceStatus]:
        return self._by_host(lambda link: link.call_until(self._poll, Host.service_status))

    def search_log(
        self, patterns: Sequence[str], limit: int = 1
    ) -> Mapping[str, Mapping[str, Sequence[str]]]:
        def search(link: Link) -> dict[str, list[str]]:
            found = link.call_until(self._poll, Host.search_log, patterns, limit)
            return {pattern: [*map(self._redact, found.get(pattern, ()))] for pattern in patterns}

        return self._by_host(search)

    def log_tail(self, lines: int) -> Mapping[str, Sequence[str]]:
        return self._by_host(lambda link: [*map(self._redact, link.call(Host.log_tail, lines))])

    def run(self, command: str, *, timeout: float) -> CommandResult:
        head = self._unit.head
        env = {"SPARKCTL_HOST": head.name, "VLLM_URL": self._launch.url}
        if self._launch.api_key:
            env["VLLM_API_KEY"] = self._launch.api_key
        done = head.call_until(self._poll, Host.run, command, env, timeout=timeout)
        return replace(done, output=self._redact(done.output))

    def sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self._poll()
            time.sleep(min(left, 0.1))

    def progress(self, text: str) -> None:
        self._unit.run.emit(self._unit.names, "progress", text, self._unit.step)

    def answers(self) -> bool:
        return self.http("/health", timeout=_GLANCE_TIMEOUT).status == 200

    def version(self) -> bytes:
        reply = self.http("/version", timeout=_GLANCE_TIMEOUT)
        return reply.body if reply.status == 200 else b""

    def _headers(self) -> dict[str, str]:
        headers = {"Content-Type": "application/json"}
        if key := self._launch.api_key:
            headers["Authorization"] = f"Bearer {key}"
        return headers

    def _by_host(self, work: Callable[[Link], R]) -> dict[str, R]:
        self._poll()
        return self._unit.by_host(work)


def running_server(unit: Unit, *, cancellable: bool = True) -> UnitServer:
    """The committed release's. If the key has changed since, it is asked with the one it takes."""
    stored = unit.head.survey.state.release.launch
    key = unit.head.wanted.api_key
    if key and key != stored.api_key and not carries_its_key(stored):  # its service has one too
        server = UnitServer(unit, replace(stored, api_key=key), cancellable=cancellable)
        if server.http("/v1/models", timeout=_GLANCE_TIMEOUT).status != HTTPStatus.UNAUTHORIZED:
            return server
    return UnitServer(unit, stored, cancellable=cancellable)
