"""The install in an image that sparkctl runs. A release's patches are a layer on top of it.

Nothing changes but the file that says which layer the next start uses:

    stage      new.json, and old.json for the way back
    apply      new.json -> current.json
    restore    old.json -> current.json
"""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from .. import docker, durable, wire
from ..docker import images, layers, options
from ..errors import AgentError
from ..hashing import digest, digest_or_none
from ..settings import Runtime
from .base import Site, Swap
from .image_files import ImageFiles
from .visit import Visit, inside, remove_as_root


@dataclass(frozen=True)
class Layer:
    image: str
    files: dict[str, bytes | None] = field(default_factory=dict)
    """Those that differ from the runtime's. None is a deleted file."""
    previous: str = ""
    """The image that a rollback will ask for."""


class LayerSite(Site):
    served_hint = "Check that none of the play's mounts or docker_options lies over that file."

    def __init__(self, runtime: Runtime, state_folder: Path) -> None:
        self._runtime, self._server = runtime, options.server_name(state_folder)
        self._state_folder = state_folder
        self._folder = state_folder / "layers" / runtime.id
        self._current, self._new, self._old = (
            self._folder / f"{name}.json" for name in ("current", "new", "old")
        )
        cache = self._folder / "image.json"
        self._pristine = ImageFiles(runtime.location, runtime.python, cache, known_as=runtime.id)

    @property
    def key(self) -> str:
        return f"image {self._runtime.id}"

    def layer(self) -> Layer:
        """The one that the next start uses."""
        try:
            layer: Layer = wire.decode(Layer, json.loads(self._current.read_bytes()))
        except FileNotFoundError:
            return Layer(self._runtime.location)
        except ValueError as error:
            raise AgentError(f"{self._current} is unreadable: {error}") from None
        return layer

    def ask(self, request: Mapping[str, Any]) -> Any:
        return self._pristine.ask(request)

    def read(self, paths: Sequence[str]) -> dict[str, bytes | None]:
        patched = self.layer().files
        pristine = self._read_pristine([path for path in paths if path not in patched])
        return {path: patched[path] if path in patched else pristine[path] for path in paths}

    def stage(self, swap: Swap, blob: Callable[[str], bytes]) -> None:
        current = self.layer()
        moved = {inside(move.path): blob(move.new) if move.new else None for move in swap.moves}
        wanted = current.files | moved
        pristine = self._read_pristine([*wanted])
        files = {path: wanted[path] for path in sorted(wanted) if wanted[path] != pristine[path]}
        image = self._build(files)
        changed = Layer(image, files, previous=current.image)
        new = replace(changed, previous=current.previous) if image == current.image else changed
        durable.make_folder(self._folder)
        self._pristine.save()
        durable.write(self._old, wire.dumps(current))
        durable.write(self._new, wire.dumps(new))

    def apply(self, swap: Swap) -> None:
        self._point_to(self._new)

    def restore(self, swap: Swap, blob: Callable[[str], bytes]) -> list[str]:
        self._point_to(self._old)
        return []

    def discard(self) -> None:
        for staged in (self._new, self._old):
            durable.remove(staged)
        self._pristine.save()
        layer = self.layer()
        for tag in set(images.tags_in(self._server)) - {layer.image, layer.previous}:
            if tag.startswith(f"{self._runtime.location}-"):
                with suppress(docker.DockerError):  # In use; the next time may do.
                    images.remove_tag(tag)

    def remove_servers_folder(self, folder: Path) -> None:
        remove_as_root(folder, self.layer().image, self._runtime.python)

    def served_hashes(self, paths: Sequence[str]) -> dict[str, str | None] | None:
        container = options.server_container(self._state_folder)
        if paths and container and container.state == "running":
            visit = Visit.to_container(container, self._runtime.python)
            with closing(visit), suppress(AgentError):
                files = visit.read(visit.ask({"op": "locate"})["root"], paths)
                return {path: digest(f.content) if f else None for path, f in files.items()}
        return dict.fromkeys(paths, "no running container")

    def _read_pristine(self, paths: Sequence[str]) -> dict[str, bytes | None]:
        files = self._pristine.read(paths)
        return {path: file.content if file else None for path, file in files.items()}

    def _build(self, files: Mapping[str, bytes | None]) -> str:
        base, python = self._runtime.location, self._runtime.python
        hashes = {path: digest_or_none(content) for path, content in files.items()}
        image = f"{base}-{digest(wire.dumps(hashes))[:12]}" if files else base
        if not docker.find_image(image):
            request = {"op": "patch", "root": self._pristine.root, "files": files}
            with layers.draft(f"{self._server}-patches", base, python) as draft:
                draft.run(f"patch {self._runtime.image}", request)
                draft.commit(image)
        return image

    def _point_to(self, staged: Path) -> None:
        with suppress(FileNotFoundError):  # This step was done before a kill.
            staged.replace(self._current)
        if self._folder.is_dir():
            durable.sync(self._folder)
