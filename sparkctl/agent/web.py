"""One HTTP request to the server, from its own machine."""

import http.client
import os
import socket
import ssl
import threading
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import lru_cache
from urllib.parse import urlsplit

from .messages import HttpReply

MAX_BODY_BYTES = 32 << 20


def request(
    url: str,
    body: bytes | None,
    headers: Mapping[str, str],
    timeout: float,
    ca_file: str | None = None,
    former_ca_file: str | None = None,
) -> HttpReply:
    """Takes no proxy and follows no redirect, so the API key goes nowhere else."""
    parts = urlsplit(url)
    secure = parts.scheme == "https"
    try:
        trust = _trust(ca_file, former_ca_file) if secure else None
    except OSError as error:
        cause = f"vllm_ca_file, {ca_file}, can't be used on the host: {error.strerror}"
        return HttpReply(0, error=cause, misconfigured=True)
    target = f"{parts.path}?{parts.query}" if parts.query else parts.path
    began = sent = time.monotonic()
    status, cause, mistake, reset = 0, "", "", False
    received = bytearray()
    arrivals: list[float] = []
    try:
        with closing(_connection(parts.netloc, trust, timeout)) as connection:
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
        mistake = f"its certificate is not trusted on the host: {error.verify_message}"
    except (OSError, http.client.HTTPException) as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        reset = not received and type(error) in (ConnectionResetError, BrokenPipeError)
        if not received and not isinstance(error, TimeoutError | ConnectionRefusedError):
            mistake = _protocol_mistake(error, parts.netloc, secure=secure)
    except ValueError:
        mistake = "the URL or the API key has characters that HTTP does not allow"
    ended = time.monotonic()
    if late := ended - began >= timeout:
        status, cause = 0, f"no answer within {round(timeout, 1):g} s"
    times = tuple(arrival - sent for arrival in arrivals)
    return HttpReply(
        status,
        bytes(received),
        ended - sent,
        times,
        mistake or cause,
        late,
        misconfigured=bool(mistake),
        reset=reset,
    )


@lru_cache(maxsize=4)
def _trust(ca_file: str | None, former: str | None = None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ca_file:
        context.load_verify_locations(os.path.expanduser(ca_file))
    else:
        context.load_default_certs()
    if former:
        with suppress(OSError):  # it may be gone, now that the inventory names another
            context.load_verify_locations(os.path.expanduser(former))
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the server's own certificate will do
    return context


def _connection(
    address: str, trust: ssl.SSLContext | None, timeout: float
) -> http.client.HTTPConnection:
    if trust:
        return http.client.HTTPSConnection(address, timeout=timeout, context=trust)
    return http.client.HTTPConnection(address, timeout=timeout)


def _protocol_mistake(error: Exception, address: str, *, secure: bool) -> str:
    """Empty for a connection that merely broke, as Docker's proxy does while a model loads."""
    if isinstance(error, socket.gaierror):
        return "its name is unknown on the host" if error.errno == socket.EAI_NONAME else ""
    if secure:
        reason = getattr(error, "reason", None) or "EOF"
        if reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            return "it speaks HTTP, and the URL says https"
        return "" if "EOF" in reason else f"TLS failed: {reason.lower().replace('_', ' ')}"
    with suppress(OSError), closing(_connection(address, _trust(None), 2)) as probe:
        with suppress(ssl.SSLCertVerificationError):
            probe.connect()
        return "it speaks HTTPS, and the URL says http"
    return ""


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
