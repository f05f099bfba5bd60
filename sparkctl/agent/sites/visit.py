"""The agent's end of visitor.py. Entering a container is slow, so one visit serves many calls."""

import contextlib
import inspect
import json
import subprocess
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from .. import docker, inspector, wire
from ..errors import AgentError
from . import visitor
from .base import parse_answer

# The last word marks the process as no part of the server.
_PROGRAM = ("-B", "-c", "import json,sys;exec(json.loads(sys.stdin.readline()))", "sparkctl-visit")


@dataclass(frozen=True)
class Rights:
    mode: int = 0o644
    uid: int = 0
    gid: int = 0


@dataclass(frozen=True)
class File:
    content: bytes
    rights: Rights
    modified: float


class VisitFailed(AgentError):
    """The interpreter could not be run, or ended without an answer."""


class Visit:
    def __init__(self, interpreter: Sequence[str], place: str) -> None:
        self._interpreter = interpreter
        self._place = place
        self._child: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    @classmethod
    def to_image(cls, image: str, python: str, *options: str) -> "Visit":
        """In a container of its own, with no network and no GPU."""
        quiet = ["--network=none", "--log-driver=none", "--env=NVIDIA_VISIBLE_DEVICES=void"]
        run = ["docker", "run", "--rm", "-i", "--pull=never", "--no-healthcheck", *quiet, *options]
        return cls([*run, f"--entrypoint={python}", image], f"vllm_python, {python}, in the image")

    @classmethod
    def to_snapshot(cls, image: str, python: str, *options: str) -> "Visit":
        """The image is removed when the visit ends, which may be after the agent has."""
        visit = cls.to_image(image, python, *options)
        then_remove = '"$@"; docker rmi --force --no-prune "$0" >/dev/null 2>&1'
        return cls(["/bin/sh", "-c", then_remove, image, *visit._interpreter], visit._place)

    @classmethod
    def to_container(cls, container: docker.Container, python: str, *options: str) -> "Visit":
        place = f"vllm_python, {python}, in container {container.name}"
        return cls(["docker", "exec", "-i", *options, container.id, python], place)

    def ask(self, request: Mapping[str, Any]) -> Any:
        with self._lock:
            if self._child:
                with contextlib.suppress(VisitFailed):  # It leaves when it has been idle.
                    return self._exchange(self._child, [request])
            self._child = self._enter()
            code = [inspect.getsource(visitor), inspector.source()]
            return self._exchange(self._child, [*code, request])

    def read(self, root: str, paths: Sequence[str]) -> dict[str, File | None]:
        request = {"op": "read", "root": root, "paths": [inside(path) for path in paths]}
        return dict(wire.decode(dict[str, File | None], self.ask(request))) if paths else {}

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            try:
                child.communicate(timeout=30)
            except subprocess.TimeoutExpired:
                child.kill()

    def _enter(self) -> "subprocess.Popen[bytes]":
        argv, pipe = [*self._interpreter, *_PROGRAM], subprocess.PIPE
        try:
            return subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT)
        except (OSError, ValueError) as error:
            raise AgentError(f"can't run docker: {error}") from None

    def _exchange(self, child: "subprocess.Popen[bytes]", messages: Sequence[object]) -> Any:
        assert child.stdin
        assert child.stdout
        deadline = threading.Timer(docker.TIMEOUT, child.kill)
        deadline.start()
        said = ""
        try:
            with contextlib.suppress(BrokenPipeError):
                child.stdin.write("".join(f"{json.dumps(each)}\n" for each in messages).encode())
                child.stdin.flush()
            while line := child.stdout.readline(wire.MAX_LINE_BYTES).decode(errors="replace"):
                if line.startswith(visitor.ANSWER):
                    return parse_answer(line.removeprefix(visitor.ANSWER))
                said = (said + line)[-600:]
        finally:
            deadline.cancel()
        self.close()
        raise VisitFailed(f"can't run {self._place}: {said.strip() or 'it gave no answer'}")


def remove_as_root(folder: Path, image: str, python: str) -> None:
    """What a container wrote to a mounted folder is root's, so it takes a container to remove."""
    visit = Visit.to_image(image, python, "--user=0", f"--volume={folder.parent}:/sparkctl")
    with contextlib.closing(visit):
        visit.ask({"op": "remove", "folder": f"/sparkctl/{folder.name}"})


def inside(path: str) -> str:
    parts = PurePosixPath(path).parts
    if not parts or path.startswith("/") or ".." in parts or "\0" in path:
        raise AgentError(f"{path!r} is not a path inside site-packages")
    return path


def of_image(install: Mapping[str, Any], image: str) -> dict[str, Any]:
    """A rebuilt image is another install, even with the same wheel: it may have patches in it."""
    return {**install, "identity": f"{install['identity']}:{image.removeprefix('sha256:')[:12]}"}
