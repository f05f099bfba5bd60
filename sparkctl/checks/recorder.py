"""Writes a workload: a proxy on loopback that keeps the bodies of the requests it passes on."""

import http.client
import json
import os
import re
import threading
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from sparkctl.agent.redaction import hide
from sparkctl.checks.workload import MAX_LINE, ROUTES, load_workload, parse_line
from sparkctl.errors import BadInput, Refused

_TIMEOUT = 3600
_OF_ONE_CONNECTION = {"connection", "keep-alive", "transfer-encoding", "host", "expect"}
_KEY_HEADERS = ("Authorization", "X-Api-Key", "Api-Key")
# These say who asks, and nothing of what is asked.
_IDENTIFYING = {"api_key", "cache_salt", "user", "metadata", "safety_identifier"}
# "EMPTY" and "none" stand in for a key, and hiding them would change prompts.
_SHORTEST_KEY = 8


class Recorder(ThreadingHTTPServer):
    """Appends to `path` once `serve_forever` runs. Only answered requests are kept."""

    def __init__(
        self,
        path: Path,
        upstream: str,
        port: int = 0,
        secrets: Collection[str] = (),
        on_event: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.upstream = urlsplit(upstream.rstrip("/").removesuffix("/v1"))
        if self.upstream.scheme not in ("http", "https") or not self.upstream.hostname:
            raise BadInput("the server's URL should look like http://spark1:8000")
        self.count = 0
        self.on_event = on_event
        self._path = path
        self._secrets = secrets
        self._lock = threading.Lock()
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise Refused(f"can't listen on port {port}: {error.strerror}") from error
        try:
            _prepare(path)
        except BaseException:
            self.server_close()
            raise

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}"

    def keep(self, route: str, content: bytes, keys: Collection[str]) -> None:
        try:
            body = parse_line(
                self._path, 0, f'{{"url": "{route}", "body": {content.decode()}}}'
            ).body
        except (BadInput, UnicodeError):
            return
        kept = {name: value for name, value in body.items() if name not in _IDENTIFYING}
        secrets = [key for key in (*keys, *self._secrets) if len(key) >= _SHORTEST_KEY]
        line = hide(json.dumps({"url": route, "body": kept}), secrets) + "\n"
        if len(line) > MAX_LINE:
            self.on_event(f"left out a request of over {MAX_LINE >> 20} MiB")
            return
        with self._lock, self._path.open("ab", buffering=0) as file:
            end = file.tell()
            if file.write(line.encode()) < len(line):
                file.truncate(end)
                raise OSError("the disk is full")
            self.count += 1
            self.on_event(f"{self.count}: {route}")


def _prepare(path: Path) -> None:
    """Prompts are private: the file is its owner's alone, and git ignores it."""
    if path.is_file() and path.stat().st_size:
        load_workload(path)  # so that a slip of the name spoils no other file
    ignored = path.with_name(".gitignore")
    pattern = "/" + re.sub(r"([][*?\\ ])", r"\\\1", path.name)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            os.fchmod(file.fileno(), 0o600)
            if file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":
                file.write(b"\n")
        earlier = ignored.read_bytes() if ignored.exists() else b""
        if os.fsencode(pattern) not in earlier.splitlines():
            start = b"\n" if earlier and not earlier.endswith(b"\n") else b""
            with ignored.open("ab") as rules:
                rules.write(start + os.fsencode(pattern) + b"\n")
    except OSError as error:
        raise BadInput(f"{error.filename}: can't be written: {error.strerror}") from error


class _Handler(BaseHTTPRequestHandler):
    server: Recorder
    disable_nagle_algorithm = True

    def _pass_on(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if self.headers.get("Transfer-Encoding") or not length.isdecimal():
            self.send_error(411, "sparkctl record needs a Content-Length")
            return
        content = self.rfile.read(int(length))
        upstream = self.server.upstream
        secure = upstream.scheme == "https"
        kind = http.client.HTTPSConnection if secure else http.client.HTTPConnection
        headers = {k: v for k, v in self.headers.items() if k.lower() not in _OF_ONE_CONNECTION}
        try:
            with closing(kind(upstream.netloc, timeout=_TIMEOUT)) as connection:
                connection.request(
                    self.command, upstream.path + self.path, content or None, headers
                )
                response = connection.getresponse()
                if response.status == 200:
                    self._record(content)
                self._relay(response)
        except (OSError, http.client.HTTPException) as error:
            self.server.on_event(f"{upstream.hostname} gave no answer: {error}")
            self.send_error(502, "the server behind sparkctl record gave no answer")

    do_GET = do_POST = do_PUT = do_DELETE = do_OPTIONS = _pass_on

    def _record(self, content: bytes) -> None:
        route = urlsplit(self.path).path
        keys = [self.headers.get(name, "").removeprefix("Bearer ") for name in _KEY_HEADERS]
        try:
            if self.command == "POST" and route in ROUTES:
                self.server.keep(route, content, keys)
        except OSError as error:
            self.server.on_event(f"a request could not be written: {error.strerror or error}")

    def _relay(self, response: http.client.HTTPResponse) -> None:
        """Piece by piece, so that a stream stays one. Either side may hang up."""
        with suppress(OSError, http.client.HTTPException):
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                if name.lower() not in _OF_ONE_CONNECTION:
                    self.send_header(name, value)
            self.end_headers()
            while piece := response.read1():
                self.wfile.write(piece)

    def log_message(self, *_: object) -> None:
        pass
