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
    began = time.monotonic()
    try:
        with closing(kind(parts.netloc, timeout=timeout)) as connection:
            connection.connect()
            # A socket's timeout is for each read, and a trickle of bytes would outlast it.
            alarm = threading.Timer(timeout, _cut, [connection.sock])
            alarm.start()
            try:
                connection.request("GET" if body is None else "POST", target, body, dict(headers))
                reply = _read(connection.getresponse(), began)
            finally:
                alarm.cancel()
        if reply.seconds < timeout:
            return reply
        cause = ""
    except ssl.SSLCertVerificationError as error:
        cause = f"its certificate is not trusted on the host: {error.verify_message}"
    except (OSError, http.client.HTTPException) as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    except ValueError:
        cause = "the URL or the API key has characters that HTTP does not allow"
    seconds = time.monotonic() - began
    late = f"no answer within {timeout:g} s"
    return HttpReply(0, seconds=seconds, error=late if seconds >= timeout else cause)


def _read(response: http.client.HTTPResponse, began: float) -> HttpReply:
    body, times = bytearray(), []
    while line := response.readline(1 << 20):
        body += line
        if line.startswith(b"data:"):
            times.append(time.monotonic() - began)
        if len(body) > MAX_BODY_BYTES:
            raise http.client.HTTPException(f"the answer is over {MAX_BODY_BYTES >> 20} MiB")
    return HttpReply(response.status, bytes(body), time.monotonic() - began, tuple(times))


def _cut(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
