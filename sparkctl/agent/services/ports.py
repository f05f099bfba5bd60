"""Who listens on a port, or is connected to it. It only reads the kernel's tables."""

import socket
import struct
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from .. import procfs
from ..errors import AgentError
from ..procfs import Process
from ..settings import Launch
from .stopping import wait_until

_ESTABLISHED, _LISTEN = "01", "0A"
_NETLINK_SOCK_DIAG, _BY_FAMILY, _DUMP = 4, 20, 0x301
_HEADER = struct.Struct("=IHH8x")
_SOCKET = struct.Struct("=4xH2x16s40xII")
_ANY_ADDRESS = ("0.0.0.0", "::")
_EXIT_PATIENCE = 30


@dataclass(frozen=True)
class Listener:
    address: str
    port: int
    uid: int
    inode: int

    @property
    def file(self) -> str:
        """Its name among a process's open files."""
        return f"socket:[{self.inode}]"

    def holders(self) -> list[Process]:
        """Those that we may look into."""
        return [each for each in procfs.processes() if self.file in (each.open_files() or ())]


class Port:
    """The port in a host's `vllm_url`. Nothing ever holds that of a headless rank."""

    def __init__(self, launch: Launch) -> None:
        url = urlsplit(launch.url)
        self.number = url.port or (443 if url.scheme == "https" else 80)
        self._host = url.hostname or "127.0.0.1"
        self._in_use = launch.listens

    def listeners(self) -> list[Listener]:
        found = listeners(self.number) if self._in_use else []
        return [each for each in found if self._leads_to(each.address)]

    def is_held_by(self, processes: Collection[Process]) -> bool:
        return any(_holds(process, each) for each in self.listeners() for process in processes)

    def foreign(self, members: Callable[[], Collection[Process]] = tuple) -> str | None:
        """Describe a holder that is not among the service's own processes."""
        for listener in self.listeners():
            if any(_holds(process, listener) for process in members()):
                continue
            holder = next(iter(listener.holders()), None)
            if holder is None:
                _await_exits(listener.uid)
            # A server that closed its socket while we looked is no stranger.
            if listener in self.listeners():
                return _describe(listener, holder)
        return None

    def require_free(self) -> None:
        if holder := self.foreign():
            raise AgentError(
                f"port {self.number} is held by {holder}, which is not this service. Stop it "
                "yourself, or run `sparkctl doctor` for the vllm_service that describes it."
            )

    def _leads_to(self, address: str) -> bool:
        if address in (*_ANY_ADDRESS, self._host):
            return True
        try:
            return any(found[4][0] == address for found in socket.getaddrinfo(self._host, None))
        except OSError:
            return False


def listeners(port: int | None = None) -> list[Listener]:
    """The listening TCP sockets on one port, or on all."""
    try:
        found = [*_ask_kernel(socket.AF_INET), *_ask_kernel(socket.AF_INET6)]
    except OSError:
        found = [Listener(*_endpoint(row[1]), int(row[7]), int(row[9])) for row in _rows(_LISTEN)]
    return [each for each in found if port in (None, each.port)]


def peers(port: int) -> set[str]:
    """The far ends' addresses of the open connections to that port, here or there."""
    ends = [(_endpoint(row[1]), _endpoint(row[2])) for row in _rows(_ESTABLISHED)]
    return {address for (_, ours), (address, theirs) in ends if port in (ours, theirs)}


def address_held_by(processes: Collection[Process]) -> str | None:
    """Of any socket on which one of them listens."""
    files = {file for process in processes for file in process.open_files() or ()}
    held = (each for each in (listeners() if files else ()) if each.file in files)
    return next((f"{each.address}, port {each.port}" for each in held), None)


def _ask_kernel(family: int) -> Iterator[Listener]:
    """By sock_diag(7), as `ss` does: the tables in /proc walk every connection too, and slowly."""
    request = struct.pack("=BBxxI48x", family, socket.IPPROTO_TCP, 1 << int(_LISTEN, 16))
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(10)
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, _DUMP) + request)
        while True:
            messages = kernel.recv(1 << 16)
            while messages:
                size, kind, _ = _HEADER.unpack_from(messages)
                body, messages = messages[_HEADER.size : size], messages[size:]
                if kind != _BY_FAMILY:  # the end, or an error: both have a number
                    if any(body[:4]):
                        raise OSError("the kernel has no sock_diag for TCP")
                    return
                port, address, uid, inode = _SOCKET.unpack_from(body)
                yield Listener(_text(family, address), socket.ntohs(port), uid, inode)


def _text(family: int, address: bytes) -> str:
    size = 4 if family == socket.AF_INET else 16
    return socket.inet_ntop(family, address[:size]).removeprefix("::ffff:")


def _rows(state: str) -> Iterator[list[str]]:
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), open(f"/proc/net/{table}") as rows:
            yield from [fields for fields in map(str.split, rows) if fields[3] == state]


def _endpoint(text: str) -> tuple[str, int]:
    digits, _, port = text.partition(":")
    words = [int(digits[at : at + 8], 16) for at in range(0, len(digits), 8)]
    family = socket.AF_INET if len(words) == 1 else socket.AF_INET6
    return _text(family, struct.pack(f"={len(words)}I", *words)), int(port, 16)


def _holds(process: Process, listener: Listener) -> bool:
    files = process.open_files()
    # Another user's files are hidden from us, and then the socket's owner is all there is.
    return process.uid() == listener.uid if files is None else listener.file in files


def _await_exits(uid: int) -> None:
    """A dying process keeps its socket for a while, and can't be seen to hold it."""
    dying = [each for each in procfs.processes() if each.exiting and each.uid() == uid]
    wait_until(lambda: not any(each.is_alive() for each in dying), _EXIT_PATIENCE)


def _describe(listener: Listener, holder: Process | None) -> str:
    """By name and never by command line, which may hold a key."""
    user = procfs.user_name(listener.uid)
    return (
        f"{holder.name} (pid {holder.pid}, user {user})" if holder else f"a process of user {user}"
    )
