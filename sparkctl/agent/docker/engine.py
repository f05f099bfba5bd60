"""Docker's HTTP API, reached through `docker system dial-stdio`.

The client finds the engine just as the user's own commands do (contexts, DOCKER_HOST, rootless),
and one run of it serves all requests: a start is watched several times a second.
"""

import http.client
import json
import re
import select
import socket
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode

from ..errors import AgentError

TIMEOUT = 180

Query = Mapping[str, object]


class DockerError(AgentError):
    """The engine answered, and said no."""


class NotFound(DockerError):
    pass


class _Connection(http.client.HTTPConnection):
    auto_open = 0  # Its host's name is only a word for the header.

    def __init__(self) -> None:
        super().__init__("docker")
        self.sock, theirs = socket.socketpair()
        with theirs:
            try:
                argv = ["docker", "system", "dial-stdio"]
                self._client = subprocess.Popen(
                    argv, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=subprocess.PIPE
                )
            except OSError as error:
                self.close()
                raise AgentError(f"can't run docker: {error.strerror}") from None

    def is_usable(self) -> bool:
        """An idle connection has something to read only when the engine has hung up."""
        return self.sock is not None and not select.select([self.sock], [], [], 0)[0]

    def end(self) -> str:
        """Returns the client's complaint, if it had one."""
        self.close()
        self._client.kill()
        with suppress(subprocess.TimeoutExpired):
            return self._client.communicate(timeout=5)[1].decode(errors="replace").strip()[-400:]
        return ""


_idle: list[_Connection] = []


def ask(
    method: str, path: str, query: Query | None = None, body: Any = None, timeout: float = TIMEOUT
) -> Any:
    """The answer's JSON, if it has any."""
    with opened(method, path, query, body, timeout) as response:
        return json.loads(response.read() or "null")


@contextmanager
def opened(
    method: str, path: str, query: Query | None = None, body: Any = None, timeout: float = TIMEOUT
) -> Iterator[http.client.HTTPResponse]:
    """`body` is a tar archive, or else is sent as JSON. `timeout` bounds each silence."""
    connection, response = _connect(), None
    kind = "application/x-tar" if isinstance(body, bytes) else "application/json"
    content = body if isinstance(body, bytes | None) else json.dumps(body).encode()
    target = f"{quote(path, safe='/:@')}?{urlencode(query or {})}"
    try:
        connection.sock.settimeout(timeout)
        connection.request(method, target, content, {"Content-Type": kind})
        response = connection.getresponse()
        if response.status >= 400:
            raise _refusal(response)
        yield response
    except TimeoutError:
        raise AgentError(f"Docker gave no answer in {timeout:g} s") from None
    except (ConnectionError, http.client.HTTPException) as error:
        response = None
        raise AgentError(
            f"can't reach Docker: {connection.end() or error}. Is it running, and may this user "
            "use it? Join the docker group, or set ansible_become"
        ) from None
    finally:
        if response and response.isclosed():
            _idle.append(connection)
        elif connection.sock:
            connection.end()


def seconds(stamp: str) -> float:
    """Docker's times have nanoseconds, which Python 3.10 can't parse. Never is year 1, or empty."""
    found = re.fullmatch(r"(.{19})(\.\d+)?(Z|[+-].*)", stamp)
    if not found or stamp.startswith("0001"):
        return 0
    whole = datetime.fromisoformat(found[1] + found[3].replace("Z", "+00:00"))
    return whole.timestamp() + float(found[2] or 0)


def _connect() -> _Connection:
    with suppress(IndexError):
        while not (connection := _idle.pop()).is_usable():
            connection.end()
        return connection
    return _Connection()


def _refusal(response: http.client.HTTPResponse) -> DockerError:
    said = response.read().decode(errors="replace")
    with suppress(ValueError, LookupError, TypeError):
        said = json.loads(said)["message"]
    return (NotFound if response.status == 404 else DockerError)(f"Docker says: {said.strip()}")
