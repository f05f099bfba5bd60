"""Runs the `docker` command for long work on images, and ends it before it fills the disk.

Pulls go through the command, since only it has the user's logins.
"""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from ..errors import AgentError
from . import engine

SPARE_BYTES = 1 << 30
"""Left free for the server that runs, and for an undo."""
_PATIENCE = 6 * 3600
_POLL = 0.2
_KEPT_OUTPUT = 64 * 1024

Watcher = Callable[[str, int], None]
"""Gets the end of the output, and by how many bytes Docker's disk has filled."""


class Disk:
    """Where the engine keeps its images."""

    def __init__(self) -> None:
        facts = engine.ask("GET", "/info")
        folders = [Path(facts["DockerRootDir"])]
        if "io.containerd.snapshotter" in str(facts.get("DriverStatus")):
            folders.append(Path("/var/lib/containerd"))
        self._folders = [folder for folder in folders if os.path.isdir(folder)]
        self._free_at_first = self._tightest()[0]

    def written(self) -> int:
        return max(self._free_at_first - self._tightest()[0], 0)

    def require_room(self, task: str, needed: int = 0) -> None:
        free, folder = self._tightest()
        if folder and free < needed + SPARE_BYTES:
            raise AgentError(
                f"too little disk to {task}: {folder} has {free / 1e9:.1f} GB free, and it takes "
                f"more than {(needed + SPARE_BYTES) / 1e9:.1f} GB. `docker system df` shows what "
                "is there"
            )

    def _tightest(self) -> tuple[int, Path | None]:
        spaces = ((shutil.disk_usage(folder).free, folder) for folder in self._folders)
        return min(spaces, default=(0, None))


def run(task: str, words: Sequence[str], stdin: bytes = b"", watch: Watcher | None = None) -> str:
    """The end of its output. `task` follows "can't". Only watched work is large."""
    disk, deadline = Disk() if watch else None, time.monotonic() + _PATIENCE
    if disk:
        disk.require_room(task)
    with (
        open(os.memfd_create("input"), "w+b") as given,
        open(os.memfd_create("output"), "w+b") as output,
    ):
        given.write(stdin)
        given.seek(0)

        def said() -> str:
            start = max(os.fstat(output.fileno()).st_size - _KEPT_OUTPUT, 0)
            return os.pread(output.fileno(), _KEPT_OUTPUT, start).decode(errors="replace")

        child = subprocess.Popen(["docker", *words], stdin=given, stdout=output, stderr=output)
        try:
            while not _has_ended(child):
                if time.monotonic() > deadline:
                    raise AgentError(f"can't {task}: it took more than {_PATIENCE // 3600} hours")
                if disk and watch:
                    disk.require_room(task)
                    watch(said(), disk.written())
        finally:
            child.kill()
            child.wait()
        if child.returncode:
            raise AgentError(f"can't {task}: {_complaint(said())}")
        return said()


def pull(name: str, progress: Callable[[str], None]) -> None:
    def watch(output: str, written: int) -> None:
        states = dict(re.findall(r"(?m)^([0-9a-f]{12}): (.*)$", output))
        done = sum(state in ("Pull complete", "Already exists") for state in states.values())
        progress(f"pulling {name}: {done} of {len(states)} layers, {written / 1e9:.1f} GB")

    run(f"pull {name}", ["pull", "--", name], watch=watch)


class Saving:
    """`docker save`, a piece at a time. It ends by itself when its reader has gone."""

    def __init__(self, image: str) -> None:
        pipe = subprocess.PIPE
        self._child = subprocess.Popen(
            ["docker", "save", image], stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe
        )

    def read(self, size: int) -> bytes:
        """Empty at the end."""
        assert self._child.stdout
        if piece := self._child.stdout.read(size):
            return piece
        said = self._child.communicate()[1].decode(errors="replace")
        if self._child.returncode:
            raise AgentError(f"can't read the image: {_complaint(said)}")
        return b""


class Loading:
    """`docker load`, a piece at a time."""

    def __init__(self, name: str, size: int) -> None:
        self._task, self._disk = f"copy {name} to this host", Disk()
        self._disk.require_room(self._task, 2 * size)  # Docker keeps the archive while it unpacks.
        pipe = subprocess.PIPE
        self._child = subprocess.Popen(
            ["docker", "load", "--quiet"], stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT
        )

    def write(self, piece: bytes) -> None:
        assert self._child.stdin
        try:
            self._disk.require_room(self._task)
            self._child.stdin.write(piece)
        except BrokenPipeError:
            self.finish()
        except AgentError:
            self._child.kill()
            raise

    def finish(self) -> str:
        """The image's id."""
        said = self._child.communicate()[0].decode(errors="replace")
        loaded = re.search(r"Loaded image ID: (\S+)", said)
        if self._child.returncode or not loaded:
            raise AgentError(f"can't {self._task}: {_complaint(said)}")
        return loaded[1]


def _has_ended(child: "subprocess.Popen[bytes]") -> bool:
    with suppress(subprocess.TimeoutExpired):
        child.wait(_POLL)
    return child.returncode is not None


def _complaint(output: str) -> str:
    lines = [line for line in output.splitlines() if not re.match(r"[0-9a-f]{12}: ", line)]
    return "\n".join(lines[-12:]).strip()[-1500:]
