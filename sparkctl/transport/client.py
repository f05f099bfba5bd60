"""One connection to a host's agent, with typed calls and a deadline on every wait."""

import inspect
import itertools
import json
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, TypeVar

from sparkctl.agent import loader, wire
from sparkctl.agent.host import Host
from sparkctl.errors import Exit, Refused
from sparkctl.transport.bundle import bundle
from sparkctl.transport.pipe import Pipe, Unreachable

P = ParamSpec("P")
R = TypeVar("R")
Verb = Callable[Concatenate[Host, P], R]

GREETING_TIMEOUT = 60
MAX_BYTES_BEFORE_GREETING = 16 << 20


class HostError(Refused):
    """The agent could not do it. `kind` names the agent's own exception."""

    def __init__(self, message: str, kind: str) -> None:
        super().__init__(message)
        self.kind = kind
        if kind == "bug":
            self.exit_code, self.hint = Exit.BUG, "This is a bug in sparkctl."


class Client:
    """Safe to use from several threads. Once broken, it raises `Unreachable` for good."""

    def __init__(self, pipe: Pipe, *, silence: float, timeout: float = 0) -> None:
        """`silence` is how long the agent's pulse may fail before the link counts as dead.

        A slow host's long connection `timeout` also lengthens the wait for the agent's greeting.
        """
        self._pipe = pipe
        self._silence = silence
        self._dead_at = time.monotonic() + max(GREETING_TIMEOUT, 3 * timeout)
        self._broken: Unreachable | None = None
        self._ids = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._renew_every: float | None = None
        self._outbox.put(loader.frame(bundle()))
        for work in (self._read, self._write):
            threading.Thread(target=work, daemon=True).start()

    def keep_lease(self, seconds: float) -> None:
        self._renew_every = seconds / 4
        self._outbox.put(b"")

    def send(self, verb: Verb[P, R], /, *args: P.args, **kwargs: P.kwargs) -> "Future[Any]":
        arguments = inspect.signature(verb).bind(None, *args, **kwargs).arguments
        del arguments["self"]
        if not self._waiting:  # an idle agent has no pulse
            self._expect_heartbeat()
        number = next(self._ids)
        reply = self._waiting[number] = Future()
        request = {"id": number, "verb": verb.__name__, "arguments": arguments}
        self._outbox.put(wire.dumps(request) + b"\n")
        return reply

    def result(
        self,
        verb: Verb[P, R],
        reply: "Future[Any]",
        patience: float,
        poll: Callable[[], None] = lambda: None,
    ) -> R:
        """Wait for a reply. `poll` is called meanwhile, and may raise to give up."""
        deadline = time.monotonic() + patience
        while not reply.done():
            poll()
            if self._broken:
                raise self._broken
            if time.monotonic() > self._dead_at:
                self.close("the host has gone silent")
            elif time.monotonic() > deadline:
                self.close(f"the host did not finish `{verb.__name__}` in {patience:.0f} s")
            wait([reply], timeout=0.1)
        return self._decode(verb, reply.result())

    def close(self, why: str = "the connection was closed") -> None:
        self._break(Unreachable(why))

    def _decode(self, verb: Verb[P, R], reply: dict[str, Any]) -> R:
        if "error" in reply:
            raise HostError(str(reply["error"])[-8000:], str(reply.get("kind")))
        try:
            result: R = wire.decode(wire.hints(verb)["return"], reply.get("result"))
        except ValueError as error:
            raise HostError(f"a malformed reply to `{verb.__name__}`: {error}", "") from None
        return result

    def _expect_heartbeat(self) -> None:
        self._dead_at = max(self._dead_at, time.monotonic() + self._silence)

    def _break(self, cause: Unreachable) -> None:
        self._broken = self._broken or cause
        self._outbox.put(None)
        self._pipe.close()

    def _write(self) -> None:
        renewed = time.monotonic()
        # A failed write says less about the cause than the reader is about to.
        with suppress(Unreachable):
            while not self._broken:
                if self._renew_every and time.monotonic() - renewed >= self._renew_every:
                    renewed = time.monotonic()
                    self.send(Host.renew)
                with suppress(queue.Empty):
                    timeout = self._renew_every and self._renew_every / 4
                    if data := self._outbox.get(timeout=timeout):
                        self._pipe.send(data)

    def _read(self) -> None:
        try:
            lines = self._lines()
            _skip_login_noise(lines)
            self._dead_at = time.monotonic() + self._silence
            for line in filter(None, lines):
                reply = json.loads(line)
                self._waiting.pop(reply["id"]).set_result(reply)
        except Unreachable as cause:
            self._break(cause)
        except (ValueError, LookupError, TypeError, RecursionError):
            self.close("the host sent something that is not a reply")

    def _lines(self) -> Iterator[bytes]:
        partial = bytearray()
        while True:
            *whole, rest = self._pipe.receive().split(b"\n")
            self._expect_heartbeat()
            for end in whole:
                yield bytes(partial + end)
                partial.clear()
            partial += rest
            if len(partial) > wire.MAX_LINE_BYTES:
                raise Unreachable(f"the host sent a line of over {wire.MAX_LINE_BYTES >> 20} MiB")


def _skip_login_noise(lines: Iterator[bytes]) -> None:
    """Shell start-up files may print."""
    skipped = 0
    while (line := next(lines)) != wire.GREETING:
        skipped += len(line) + 1
        if skipped > MAX_BYTES_BEFORE_GREETING:
            raise Unreachable("the host's login shell prints without end; the agent never spoke")
