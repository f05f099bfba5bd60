"""Reads all that it takes to start a running server again, for `sparkctl adopt`."""

import base64
import inspect
import json
import os
import re
import socket
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import docker, procfs
from ..errors import AgentError
from ..procfs import Process
from ..services.inside_container import pid_inside
from . import commandline, container_setup, environment, launchers, probe
from .findings import Edit, Reading
from .servers import interpreter

_PATIENCE = 300
_MAY_BE_A_PATH = re.compile(r"""[^\s=:,"'{}\[\]]{1,1000}""")


def read_server(pid: int, state_dir: str) -> Reading:
    """Secrets included. If it is in a container that has changed, that is saved as an image."""
    process = procfs.find(pid)
    if process is None or not commandline.is_server(process.argv()):
        raise AgentError(f"the server, pid {pid}, has ended")
    if identifier := launchers.container_id(process):
        return _in_container(process, identifier, Path(state_dir).expanduser().absolute())
    python = interpreter(process)
    words = _words([*process.argv()[1:], *process.environment().values()])
    seen = _probe([python], pid, words, None)
    return _reading(process, seen, environment.beyond_login(seen["env"], python))


def _in_container(process: Process, identifier: str, state_dir: Path) -> Reading:
    details = launchers.inspect(identifier)
    container = docker.require(details["Name"].lstrip("/"))
    python, uid = process.argv()[0], process.uid() or 0
    changed = container_setup.changed_files(container)
    words = _words([*process.argv()[1:], *container.env])
    # As the server's own user, who alone may read its variables.
    execute = ["docker", "exec", "-i", f"--user={uid}:{process.gid()}", identifier, python]
    seen = _probe(execute, int(pid_inside(process) or 1), words, changed)
    root = seen["root"]
    if any(re.match(rf"{re.escape(root)}/vllm[^/]*\.dist-info", path) for path in changed):
        seen["edits"] = {}  # another vLLM was installed, so the image's files are no base for it
    from_image = docker.require_image(container.image).configuration.get("Env", ())
    given = {"HOME": "/root"} | dict(entry.partition("=")[::2] for entry in from_image)
    reading = _reading(process, seen, environment.beyond(seen["env"], given))
    old = container_setup.originals(container, python, root, [*reading.edits])
    others = [path for path in changed if path.removeprefix(f"{root}/") not in old]
    others = [path for path in others if not re.search(r"\.py\.(orig|bak|rej)$", path)]
    named = _words([*process.argv()[1:], *reading.env.values()])
    installs = container_setup.installed(others, named)
    setup = container_setup.describe(details, uid, installs, state_dir)
    if setup.is_saved:
        container_setup.save(container, setup, python, root, old)
    return replace(
        reading,
        edits={path: replace(edit, old=old[path]) for path, edit in reading.edits.items()},
        container=replace(setup, holds_weights=any("/hub/models--" in it for it in changed)),
    )


def _reading(process: Process, seen: dict[str, Any], env: dict[str, str]) -> Reading:
    return Reading(
        argv=tuple(process.argv()),
        env=env,
        cwd=seen["cwd"],
        named={word: _decoded(content) for word, content in seen["named"].items()},
        vllm_version=seen["version"],
        edits={
            path: Edit(
                _decoded(edit["new"]),
                _decoded(edit.get("old")),
                edit.get("recorded"),
                is_loaded=seen["changed_at"].get(path, 0) <= process.started_at() + 1,
            )
            for path, edit in seen["edits"].items()
        },
        node_address=_address_towards(commandline.flag(process.argv(), "--master-addr")),
    )


def _probe(python: list[str], pid: int, words: list[str], paths: list[str] | None) -> Any:
    request = json.dumps({"pid": pid, "words": words, "paths": paths}).encode()
    try:
        command = [*python, "-B", "-c", inspect.getsource(probe)]
        ended = subprocess.run(command, input=request, capture_output=True, timeout=_PATIENCE)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise AgentError(f"the server's interpreter can't be run: {error}"[:300]) from None
    if ended.returncode:
        cause = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise AgentError(f"the server can't be adopted: {cause}")
    return json.loads(ended.stdout.splitlines()[-1])


def _words(texts: Sequence[str]) -> list[str]:
    parts = {part for text in texts for part in (text, *_MAY_BE_A_PATH.findall(text))}
    return sorted(part for part in parts if part and len(os.fsencode(part)) < 4096)


def _decoded(text: str | None) -> bytes | None:
    return None if text is None else base64.b64decode(text)


def _address_towards(master: str | None) -> str | None:
    """This host's, on the link to rank 0. Connecting a datagram socket sends nothing."""
    if master is None:
        return None
    family = socket.AF_INET6 if ":" in master else socket.AF_INET
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as route:
            route.connect((master, 9))
            return str(route.getsockname()[0])
    except OSError:
        return None
