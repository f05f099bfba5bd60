"""Answers a controller's requests: one line of JSON each, on stdin and stdout."""

import json
import os
import sys
import threading
import time
from contextlib import suppress
from io import BufferedReader
from typing import Any, cast

from . import wire
from .errors import AgentError
from .host import Host

PULSE_SECONDS = 1


def serve(bundle: bytes) -> None:
    host = Host(bundle)
    replies = _Replies()
    replies.send(b"\n" + wire.GREETING)
    threading.Thread(target=replies.pulse, daemon=True).start()
    while (line := replies.next_request()).endswith(b"\n"):
        # A thread each, so that the lease is renewed during a slow stop or a long completion.
        threading.Thread(target=replies.answer, args=(host, line), daemon=True).start()
    host.disconnect()
    os._exit(0)


class _Replies:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._owed: list[None] = []

    def next_request(self) -> bytes:
        """A reply is owed from its first byte, since a long request may be slow to arrive."""
        cast(BufferedReader, sys.stdin.buffer).peek(1)
        self._owed.append(None)
        return sys.stdin.buffer.readline(wire.MAX_LINE_BYTES)

    def send(self, line: bytes) -> None:
        with self._lock, suppress(OSError):  # a step that has begun ends, link or no link
            sys.stdout.buffer.write(line + b"\n")
            sys.stdout.buffer.flush()

    def pulse(self) -> None:
        """Empty lines let the controller tell a slow step from a dead link."""
        while True:
            time.sleep(PULSE_SECONDS)
            if self._owed:  # hundreds of idle hosts would keep it busy
                self.send(b"")

    def answer(self, host: Host, line: bytes) -> None:
        request = json.loads(line)
        self.send(wire.dumps({"id": request["id"], **_outcome(host, request)}))
        self._owed.pop()


def _outcome(host: Host, request: dict[str, Any]) -> dict[str, object]:
    try:
        verb = getattr(Host, request["verb"])
        return {"result": verb(host, **wire.decode_fields(verb, request["arguments"]))}
    except AgentError as error:
        return {"error": str(error), "kind": type(error).__name__}
    except OSError as error:
        return {"error": describe(error), "kind": AgentError.__name__}
    except Exception:
        import traceback

        return {"error": traceback.format_exc(), "kind": "bug"}


def describe(error: OSError) -> str:
    cause = error.strerror or str(error)
    return f"{cause}: {error.filename}" if error.filename else cause
