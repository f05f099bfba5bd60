"""Reads an install from inside a container, for the agent outside it.

The container's interpreter runs this file on its own: a line of JSON in, a line of JSON out,
until its input ends or falls silent. So it imports nothing from the agent.
"""

from __future__ import annotations

import binascii
import contextlib
import importlib
import json
import os
import signal
import sys
from typing import Any

ANSWER = "sparkctl answers: "
IDLE_SECONDS = 20
TOMBSTONE = "removed-by-sparkctl"
"""The target of a dangling link that stands for a deleted file."""


def read(root: str, paths: list[str]) -> dict[str, Any]:
    return {path: _read(os.path.join(root, path)) for path in paths}


def cache_tag() -> str:
    return sys.implementation.cache_tag


def sweep(root: str, paths: list[str]) -> None:
    """Remove the tombstones among the paths, and the folders that they leave empty."""
    for path in (os.path.join(root, each) for each in paths):
        if os.path.islink(path) and os.readlink(path) == TOMBSTONE:
            os.unlink(path)
            with contextlib.suppress(OSError):
                os.removedirs(os.path.dirname(path))


def remove(folder: str) -> None:
    import shutil  # Slow to import, and seldom needed.

    shutil.rmtree(folder)


def _read(path: str) -> dict[str, Any] | None:
    try:
        with open(path, "rb") as file:
            facts, content = os.fstat(file.fileno()), file.read()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return {
        "content": binascii.b2a_base64(content, newline=False).decode(),
        "rights": {"mode": facts.st_mode & 0o7777, "uid": facts.st_uid, "gid": facts.st_gid},
        "modified": facts.st_mtime,
    }


def _answer(request: dict[str, Any], inspector: dict[str, Any]) -> Any:
    importlib.invalidate_caches()
    own: dict[str, Any] = {each.__name__: each for each in (read, cache_tag, sweep, remove)}
    if request["op"] not in own:
        return inspector["answer"](request)
    try:
        return {"result": own[request.pop("op")](**request)}
    except OSError as error:
        return {"error": str(error)}


def _serve() -> None:
    sys.path[:] = [entry for entry in sys.path if entry]
    inspector: dict[str, Any] = {"__name__": "inspector"}
    exec(json.loads(sys.stdin.readline()), inspector)
    # As a container's first process it would ignore a signal that has no handler.
    signal.signal(signal.SIGALRM, lambda *_: sys.exit())
    while line := sys.stdin.readline():
        signal.alarm(0)
        print(f"\n{ANSWER}{json.dumps(_answer(json.loads(line), inspector))}", flush=True)
        signal.alarm(IDLE_SECONDS)


if __name__ == "__main__":
    _serve()
