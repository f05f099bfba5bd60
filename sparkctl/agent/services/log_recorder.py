"""Saves the end of a container's log, which goes with the container when it has `--rm`.

This file runs on its own, detached, from a start until the container of that start has ended.
So while it lives, the container that runs is the one that sparkctl started.
"""

import json
import os
import select
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

KEPT_BYTES = 4 << 20
PATIENCE = 120
"""Seconds that a container may take to appear after its launcher has returned."""


@dataclass(frozen=True)
class Orders:
    container: str
    container_log: str | None
    since: float
    launcher: int | None
    """Its pid. A worker has none, and waits for its head without a limit."""


def record(orders: Orders) -> None:
    filters = ["--filter=type=container", "--filter=event=start", "--format={{json .}}"]
    argv = ["docker", "events", f"--since={orders.since:.6f}", *filters]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, bufsize=0) as events:
        try:
            since = orders.since
            for container in _starts(events, orders):
                _follow(container, since, orders.container_log)
                since = time.time() - 1
        finally:
            events.kill()


def _starts(events: "subprocess.Popen[bytes]", orders: Orders) -> Iterator[str]:
    """The first start, and any other that the launcher makes before it returns."""
    assert events.stdout
    followed, launching_at = False, time.monotonic()
    while True:
        if orders.launcher and os.path.exists(f"/proc/{orders.launcher}"):
            launching_at = time.monotonic()
        elif followed or (orders.launcher and time.monotonic() - launching_at > PATIENCE):
            return
        if not select.select([events.stdout], [], [], 0.2)[0]:
            continue
        if not (line := events.stdout.readline()):
            return
        actor = json.loads(line)["Actor"]
        if fnmatchcase(actor["Attributes"]["name"], orders.container):
            yield actor["ID"]
            followed = True


def _follow(container: str, since: float, log_file: str | None) -> None:
    commands = [["logs", "--follow", f"--since={since:.6f}", container]]
    if log_file:
        commands.append(["exec", container, "tail", "-n", "+1", "-F", "--", log_file])
    with subprocess.Popen(["tail", "-c", str(KEPT_BYTES)], stdin=subprocess.PIPE) as keeper:
        output = keeper.stdin
        readers = [subprocess.Popen(["docker", *c], stdout=output, stderr=output) for c in commands]
        failures = [reader.wait() for reader in readers]
    if failures[0]:  # Not every logging driver can be read.
        subprocess.run(["docker", "wait", container], capture_output=True)


if __name__ == "__main__":
    record(Orders(**json.loads(os.environ["SPARKCTL_ORDERS"])))
