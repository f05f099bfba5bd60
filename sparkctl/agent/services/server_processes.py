"""Tells a vLLM server from the processes around it, and notices a loop that restarts it."""

import os
import re
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import lru_cache

from .. import procfs
from ..messages import ServiceStatus
from ..procfs import Process
from . import ports
from .ports import Port

Members = Callable[[], Collection[Process]]

_VLLM = re.compile(r"\bvllm +serve\b|\bvllm\.entrypoints\b")
_IDLE = re.compile(
    r"""
      \bsleep\ (inf\w*|\d+d|\d{4,})$
    | \btail\ (.*\ )?-[fF]\b
    | (^|/|--\ )earlyoom\b
    | (^|/|--\ |\|\ )-?(ba|da|z)?sh(\ (-[il]+|--noprofile|--norc))*$  # sparkrun pipes into one
    | \ sparkctl-visit$
    """,
    re.VERBOSE,
)
_HELPER = re.compile(r"^VLLM::|from multiprocessing\.|^ray::|\bray start\b|-packages/ray/")
_OUR_OWN = re.compile(r"SPARKCTL_SOURCE|sparkctl_agent")
_WATCH_SECONDS = 5
"""How long a loading server is watched after the latest question about it."""


def is_vllm(process: Process) -> bool:
    return bool(_VLLM.search(_title(process)))


def is_helper(process: Process) -> bool:
    """These outlive a crashed server, and serve nothing without it."""
    return bool(_HELPER.search(_title(process)))


def is_idle(process: Process) -> bool:
    """These keep a container alive."""
    return not is_vllm(process) and bool(_IDLE.search(_title(process)))


def may_be_server(process: Process) -> bool:
    is_other_python = "python" in process.name and not _OUR_OWN.search(_title(process))
    return is_vllm(process) or (is_other_python and not is_helper(process))


def examined(status: ServiceStatus, members: Members, port: Port) -> ServiceStatus:
    """With what only a running service's processes show: a restart loop, or another port."""
    if not status.running or status.start_id is None:
        return status
    watch = _loop_watch(status.start_id, port.number)
    servers = watch.look(members())
    elsewhere = None
    if not port.listeners():
        watch.keep_looking(members)
        elsewhere = ports.address_held_by(servers)
    return replace(status, restarts=max(status.restarts, watch.repeats), elsewhere=elsewhere)


class _LoopWatch:
    """Counts how often one start has run the same server again, as `while :; do ...; done` does.

    A server that crashes on import is gone between two questions, so a thread looks meanwhile.
    """

    def __init__(self, port: int) -> None:
        self.repeats = 0
        self._port = re.compile(rf"(?:--port=)?{port}")
        self._latest: dict[str, Process] = {}
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._until = 0.0

    def look(self, members: Collection[Process]) -> list[Process]:
        """Returns the servers among them."""
        found = {each for each in members if self._is_server(each)}
        # vLLM forks, and runs Pythons of its own, some of them more than once.
        parents = {p.pid for p in members if p in found or _title(p).startswith("VLLM::")}
        children = procfs.with_descendants((p for p in members if p.parent in parents), members)
        servers = list(found - children)
        with self._lock:
            # Beside a server, another Python is a warm-up or a wait, and may well be repeated.
            for server in servers if len(servers) == 1 else filter(is_vllm, servers):
                title = _title(server)
                before = self._latest.setdefault(title, server)
                if title and before.start_ticks < server.start_ticks and not before.is_alive():
                    self._latest[title] = server
                    self.repeats += 1
        return servers

    def keep_looking(self, members: Members) -> None:
        self._until = time.monotonic() + _WATCH_SECONDS
        if not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._watch, args=[members], daemon=True)
            self._thread.start()

    def _watch(self, members: Members) -> None:
        servers: list[Process] = []
        while time.monotonic() < self._until and not self.repeats:
            began = time.thread_time()
            if any(server.is_alive() for server in servers):
                time.sleep(0.05)
            else:
                servers = self.look(members())
            time.sleep(max(0.01, 4 * (time.thread_time() - began)))  # a fifth of a core at most

    def _is_server(self, process: Process) -> bool:
        """Not just any Python: a start script may well repeat `ray status` until it passes."""
        argv = process.argv()
        if not os.path.basename(argv[0]).startswith("python") or is_helper(process):
            return False
        if is_vllm(process):
            return True
        has_port = any(map(self._port.fullmatch, argv))
        return "-c" not in argv and (has_port or process.has_mapped("-packages/vllm/"))


@lru_cache(maxsize=8)
def _loop_watch(start_id: str, port: int) -> _LoopWatch:
    """One for each start, whichever of this agent's services asks."""
    return _LoopWatch(port)


def _title(process: Process) -> str:
    return " ".join(process.argv()).strip()
