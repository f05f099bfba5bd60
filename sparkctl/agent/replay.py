"""Sends a list of requests to the server, several at once, and times them on the host's clock."""

import os
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from . import procfs
from .messages import Call, HttpReply, Reading, Replay

Send = Callable[[str, bytes | None, float], HttpReply]
"""Takes a path, a body and a timeout."""

BUSY = (429, 503)
"""vLLM answers 503 while its queue is at --max-num-queued-reqs or --max-num-queued-tokens."""
_BUSY_PAUSES = (0.1, 0.2, 0.5, 1, 2, 4, 8)
# Connections that arrive in one instant can overflow a server's backlog.
_STAGGER = 0.003
_METRICS_TIMEOUT = 30


def replay(send: Send, calls: Sequence[Call], width: int, timeout: float, watch: bool) -> Replay:
    """Calls start in order, `width` at a time. After `timeout`, the rest are cut off."""
    before = _metrics(send) if watch else b""
    processes = _server_processes(before)
    earlier, busy = _thread_times(processes), _busy_seconds() if watch else 0
    began = time.monotonic()

    def make(index: int, call: Call) -> HttpReply:
        time.sleep(max(began + call.delay + min(index, width) * _STAGGER - time.monotonic(), 0))
        reply = HttpReply(0, error=f"its turn did not come within {timeout:g} s", late=True)
        for pause in (0, *_BUSY_PAUSES):
            if (left := began + timeout - time.monotonic() - pause) <= 0:
                break
            time.sleep(pause)
            reply = send(call.path, call.body, left)
            reply = replace(reply, began=time.monotonic() - began - reply.seconds)
            if reply.status not in BUSY and not reply.reset:  # a full queue is no fault
                break
        return reply

    with ThreadPoolExecutor(width) as pool:
        replies = tuple(pool.map(make, range(len(calls)), calls))
    seconds = time.monotonic() - began
    if not watch:
        return Replay(replies, seconds)
    waited = _waited(earlier, _thread_times(processes), _busy_seconds() - busy)
    return Replay(replies, seconds, Reading(before, _metrics(send), waited, _memory(processes)))


def _metrics(send: Send) -> bytes:
    """Without the histograms' buckets, which are most of the page."""
    reply = send("/metrics", None, _METRICS_TIMEOUT)
    lines = reply.body.splitlines() if reply.status == 200 else []
    return b"\n".join(line for line in lines if line[:1] != b"#" and b"_bucket{" not in line)


def _server_processes(metrics: bytes) -> list[Path]:
    """Their folders in /proc. The start time finds a server in another user's container too."""
    told = re.search(rb"^process_start_time_seconds ([\d.e+]+)$", metrics, re.MULTILINE)
    booted = re.search(r"^btime (\d+)", _read(Path("/proc/stat")), re.MULTILINE)
    if not (told and booted):
        return []
    ticks = round((float(told[1]) - int(booted[1])) * os.sysconf("SC_CLK_TCK"))
    everyone = procfs.processes()
    roots = [process for process in everyone if process.start_ticks == ticks]
    return [Path(f"/proc/{each.pid}") for each in procfs.with_descendants(roots, everyone)]


def _thread_times(processes: Sequence[Path]) -> dict[Path, tuple[int, int]]:
    """For each thread, the nanoseconds that it has run, and that it has waited for a core."""
    times = {}
    for process in processes:
        with suppress(OSError):
            for thread in (process / "task").iterdir():
                if fields := _read(thread / "schedstat").split():
                    times[thread] = (int(fields[0]), int(fields[1]))
    return times


def _busy_seconds() -> float:
    """Of all cores together, since the boot."""
    ticks = _read(Path("/proc/stat")).split()[1:8]  # user, nice, system, idle, iowait, irq, softirq
    return sum(map(int, ticks[:3] + ticks[5:])) / os.sysconf("SC_CLK_TCK")


def _waited(
    earlier: dict[Path, tuple[int, int]], later: dict[Path, tuple[int, int]], busy: float
) -> float:
    """No longer than other programs ran: a wait for the server's own threads excuses nothing."""
    spent = [
        (ran - earlier[thread][0], waited - earlier[thread][1])
        for thread, (ran, waited) in later.items()
        if thread in earlier
    ]
    others = max(busy - sum(ran for ran, _ in spent) / 1e9, 0)
    return min(max(spent, default=(0, 0))[1] / 1e9, others)


def _memory(processes: Sequence[Path]) -> int | None:
    """Mapped files, such as weights, come and go with the page cache, so they don't count."""
    status = "".join(_read(process / "status") for process in processes)
    sizes = re.findall(r"^(?:RssAnon|RssShmem|VmSwap):\s+(\d+) kB", status, re.MULTILINE)
    return 1024 * sum(map(int, sizes)) if sizes else None


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
