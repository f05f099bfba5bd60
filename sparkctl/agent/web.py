"""One HTTP request to the server, from its own machine."""

import http.client
import socket
import ssl
import threading
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from urllib.parse import urlsplit

from .messages import HttpReply

MAX_BODY_BYTES = 32 << 20


def request(url: str, body: bytes | None, headers: Mapping[str, str], timeout: float) -> HttpReply:
    """Takes no proxy and follows no redirect, so the API key goes nowhere else."""
    parts = urlsplit(url)
    secure = parts.scheme == "https"
    kind = http.client.HTTPSConnection if secure else http.client.HTTPConnection
    target = f"{parts.path}?{parts.query}" if parts.query else parts.path
    began = sent = time.monotonic()
    status, cause = 0, ""
    received = bytearray()
    arrivals: list[float] = []
    try:
        with closing(kind(parts.netloc, timeout=timeout)) as connection:
            connection.connect()
            sent = time.monotonic()
            # A socket's timeout is for each read, and a trickle of bytes would outlast it.
            alarm = threading.Timer(timeout - (sent - began), _cut, [connection.sock])
            alarm.start()
            try:
                connection.request("GET" if body is None else "POST", target, body, dict(headers))
                status = _read(connection.getresponse(), received, arrivals)
            finally:
                alarm.cancel()
    except ssl.SSLCertVerificationError as error:
        cause = f"its certificate is not trusted on the host: {error.verify_message}"
    except (OSError, http.client.HTTPException) as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    except ValueError:
        cause = "the URL or the API key has characters that HTTP does not allow"
    ended = time.monotonic()
    if late := ended - began >= timeout:
        status, cause = 0, f"no answer within {round(timeout, 1):g} s"
    times = tuple(arrival - sent for arrival in arrivals)
    return HttpReply(status, bytes(received), ended - sent, times, cause, late)


def _read(response: http.client.HTTPResponse, body: bytearray, arrivals: list[float]) -> int:
    """Fills `body` and `arrivals` as the lines come, so that a stream that breaks off has some."""
    while line := response.readline(1 << 20):
        body += line
        if line.startswith(b"data:"):
            arrivals.append(time.monotonic())
        if len(body) > MAX_BODY_BYTES:
            raise http.client.HTTPException(f"the answer is over {MAX_BODY_BYTES >> 20} MiB")
    return response.status


def _cut(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
