"""A site-packages folder in a named container that lives on. All state is on the host.

The container is stopped while its files change. From then until the commit or the undo, its
restart policy is off: Docker would loop a crashing release, and after a power cut it would start
a tree that is half copied or that nobody has checked.
"""

import json
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from .. import docker, durable, procfs, wire
from ..errors import AgentError
from ..messages import Install
from . import archive
from .base import MARKER, Site, Swap
from .container_files import ContainerFiles
from .image_files import ImageFiles
from .visit import File, Rights, remove_as_root

_SERVER = re.compile(r"\bvllm( +serve|\.entrypoints)\b")


@dataclass(frozen=True)
class Staged:
    container: str
    image: str
    install: Install
    cache_tag: str
    restart_policy: str
    rights: dict[str, Rights]
    recorded: dict[str, str | None]

    def answer(self, request: Mapping[str, Any]) -> Any:
        """To what an undo asks, so that it needs no new container. None to anything else."""
        if request["op"] == "install":
            return json.loads(wire.dumps(self.install))
        if request["op"] == "recorded" and self.recorded.keys() >= set(request["paths"]):
            return {path: self.recorded[path] for path in request["paths"]}
        return None


class ContainerSite(Site):
    def __init__(self, name: str, python: str, folder_for: Callable[[str], Path]) -> None:
        self._name, self._python = name, python
        self._staging = folder_for(self.key) / "staging"
        self._first_ids = docker.FirstIds(self._staging.with_name("image-ids.json"))
        self._files = ContainerFiles(python, self._first_ids)
        self._record = self._staging / "staged.json"
        self._idle, self._copying = self._staging / "idle", self._staging / "copying"

    @property
    def key(self) -> str:
        return f"container {self._name}"

    def ask(self, request: Mapping[str, Any]) -> Any:
        container, staged = docker.find(self._name), self._staged()
        running = container is not None and container.state == "running"
        unchanged = staged and (container is None or container.id == staged.container)
        if staged and unchanged and not running and (answer := staged.answer(request)):
            return answer
        return self._files.ask(self._lasting(container), request)

    def read(self, paths: Sequence[str]) -> dict[str, bytes | None]:
        return {path: file.content if file else None for path, file in self._read(paths).items()}

    def changed_at(self, paths: Sequence[str]) -> float | None:
        return max((file.modified for file in self._read(paths).values() if file), default=None)

    def modes(self, paths: Sequence[str]) -> dict[str, int]:
        return {path: file.rights.mode for path, file in self._read(paths).items() if file}

    def check(self, paths: Sequence[str]) -> None:
        container = docker.require(self._name)
        for path in paths:
            _check_replaceable(container, PurePosixPath(self._files.root(container), path))

    def stage(self, swap: Swap, blob: Callable[[str], bytes]) -> None:
        self.discard()
        install, container = self.install(), docker.require(self._name)
        self.check([move.path for move in swap.moves])
        if swap.moves:  # Some engines can't copy into some containers. Only a real file shows it.
            self._write_marker(self._read_marker() or b"")
        found = self._files.read(container, ["vllm/__init__.py", *(m.path for m in swap.moves)])
        usual = found["vllm/__init__.py"].rights if found["vllm/__init__.py"] else Rights()
        rights = {}
        durable.make_folder(self._staging)
        for move in swap.moves:
            file = found[move.path]
            rights[move.path] = file.rights if file else replace(usual, mode=move.mode or 0o644)
            if move.new:
                durable.create(self._staging / move.new, blob(move.new))
        cache_tag = self._files.ask(container, {"op": "cache_tag"})
        recorded = self._files.ask(container, {"op": "recorded", "paths": [*rights]})
        policy = container.restart_policy
        staged = Staged(container.id, container.image, install, cache_tag, policy, rights, recorded)
        durable.create(self._idle, b"")
        durable.write(self._record, wire.dumps(staged))

    def apply(self, swap: Swap) -> None:
        if not (found := self._staged_container()):
            raise AgentError(_THROWAWAY.format(name=self._name))
        container, staged = found
        _set_policy(container, "no")
        contents = {
            move.path: (self._staging / move.new).read_bytes() if move.new else None
            for move in swap.moves
        }
        self._write(container, staged, contents)

    def restore(self, swap: Swap, blob: Callable[[str], bytes]) -> list[str]:
        if not (found := self._staged_container()):
            return []  # The change went with the container that had it.
        container, staged = found
        torn = self._copying.exists()
        now = self.hashes([move.path for move in swap.moves])
        ours = [move for move in swap.moves if torn or now[move.path] == move.new]
        if ours:
            container = _set_policy(container, "no")
            self._write(container, staged, {m.path: blob(m.old) if m.old else None for m in ours})
        _set_policy(container, staged.restart_policy)
        return [move.path for move in swap.moves if move not in ours and now[move.path] != move.old]

    def commit(self, swap: Swap) -> None:
        if found := self._staged_container():
            container, staged = found
            _set_policy(container, staged.restart_policy)

    def discard(self) -> None:
        if found := self._staged_container():
            container, staged = found
            _set_policy(container, staged.restart_policy)
            paths = [*archive.bytecode(staged.rights, staged.cache_tag), *staged.rights]
            self._files.sweep(container, staged.install.root, paths)
        self._first_ids.save()
        durable.remove(self._record)
        shutil.rmtree(self._staging, ignore_errors=True)

    def edits_since(self, time: float) -> dict[str, str]:
        """Since vLLM's own start: people install and edit in a container, and then run it."""
        container = docker.find(self._name)
        inside = (p for p in procfs.processes() if container and container.id in str(p.cgroups()))
        starts = [p.started_at() for p in inside if _SERVER.search(" ".join(p.argv()))]
        return dict(self.ask({"op": "edits", "since": max(time, *starts)})) if starts else {}

    def remove_servers_folder(self, folder: Path) -> None:
        container = docker.require(self._name)
        image = container.image if docker.find_image(container.image) else container.image_name
        remove_as_root(folder, image, self._python)

    def _read(self, paths: Sequence[str]) -> dict[str, File | None]:
        if not paths:
            return {}
        container, staged = docker.find(self._name), self._staged()
        if staged and container is None:  # A stop removed it, and a start will make a new one.
            return ImageFiles(staged.image, self._python).read(paths)
        if staged and container and container.id == staged.container and not container.is_up:
            return archive.read(container, staged.install.root, paths)
        return self._files.read(self._lasting(container), paths)

    def _write(
        self, container: docker.Container, staged: Staged, contents: Mapping[str, bytes | None]
    ) -> None:
        """`docker cp` is not atomic, so a file's name tells the next undo that any may be torn."""
        if not contents:
            return
        if not self._copying.exists():
            self._idle.touch()
            durable.rename(self._idle, self._copying)  # which a full disk allows
        files = {path: (content, staged.rights[path]) for path, content in contents.items()}
        archive.write(container, staged.install.root, files, staged.cache_tag)
        durable.rename(self._copying, self._idle)

    def _read_marker(self) -> bytes | None:
        return self.read([MARKER])[MARKER]

    def _write_marker(self, content: bytes | None) -> None:
        container = docker.require(self._name)
        root = self._files.root(container)
        archive.write(container, root, {MARKER: (content, Rights())}, cache_tag="")
        if content is None:
            self._files.sweep(container, root, [MARKER])

    def _staged_container(self) -> tuple[docker.Container, Staged] | None:
        """None unless a change is staged, and its container is still the one of that name."""
        staged = self._staged()
        container = docker.find(self._name) if staged else None
        if staged and container and container.id == staged.container:
            return container, staged
        return None

    def _staged(self) -> Staged | None:
        try:
            staged: Staged = wire.decode(Staged, json.loads(self._record.read_bytes()))
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise AgentError(f"{self._record} is unreadable: {error}") from None
        return staged

    def _lasting(self, found: docker.Container | None) -> docker.Container:
        container = found or docker.require(self._name)
        if container.throwaway:
            raise AgentError(_THROWAWAY.format(name=self._name))
        return container


_THROWAWAY = (
    "container {name} does not outlast a stop, so it can't keep patched files. Use `kind: command` "
    "with its `image`, and add sparkctl's mod folder to the launcher"
)


def _set_policy(container: docker.Container, policy: str) -> docker.Container:
    if container.restart_policy != policy:
        docker.set_restart_policy(container, policy)
    return replace(container, restart_policy=policy)


def _check_replaceable(container: docker.Container, path: PurePosixPath) -> None:
    above = [mount for mount in container.mounts if path.is_relative_to(mount.destination)]
    mount = max(above, key=lambda each: len(each.destination))
    if mount.destination == str(path):
        raise AgentError(f"{path} is mounted into container {container.name}; take that mount out")
    if not mount.writable:
        raise AgentError(f"{path} can't be changed: {mount.destination} is read-only there")
