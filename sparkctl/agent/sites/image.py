"""An image whose containers are thrown away, and the mod folder that patches each new one."""

import difflib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import docker, procfs
from ..errors import AgentError
from ..hashing import digest_or_none
from ..lease import Lease
from ..modfolder import Options, apply
from ..modfolder.live import LiveFolder
from ..settings import CommandSettings, Launch
from .base import Marker, Site, Swap
from .image_files import ImageFiles
from .visit import File, Visit, remove_as_root

_JOURNAL = f"{apply.KEPT}/{apply.JOURNAL}"


class ImageSite(Site):
    def __init__(
        self,
        image: str,
        settings: CommandSettings,
        launch: Launch,
        folder_for: Callable[[str], Path],
    ) -> None:
        self._image, self._settings, self._launch = image, settings, launch
        path = Path(settings.mod_dir or f"{launch.state_dir}/mod").expanduser().absolute()
        self._mod = LiveFolder(path)
        self._cache = folder_for(self.key) / "image.json"
        self._first_ids = docker.FirstIds(self._cache.with_name("image-ids.json"))
        self._pristine: ImageFiles | None = None
        self.served_hint = (
            f"Check that the launcher starts image {image} and runs {path}/run.sh, not an old "
            "copy of it, before its other mods. If a later mod edits that file too, list it under "
            "shared_files."
        )

    @property
    def key(self) -> str:
        return str(self._mod.path)

    def ask(self, request: Mapping[str, Any]) -> Any:
        if request["op"] == "install":
            self._follow_tag()
        return self._image_files().ask(request)

    def read(self, paths: Sequence[str]) -> dict[str, bytes | None]:
        image = self._image_files()
        released = self._mod.read(paths, image.known_as)
        pristine = image.read([path for path in paths if path not in released])
        return {**{path: _content(file) for path, file in pristine.items()}, **released}

    def modes(self, paths: Sequence[str]) -> dict[str, int]:
        files = self._image_files().read(paths)
        return {path: file.rights.mode for path, file in files.items() if file}

    def check(self, paths: Sequence[str]) -> None:
        self._mod.check()

    def stage(self, swap: Swap, blob: Callable[[str], bytes]) -> None:
        image = self._image_files()
        pristine = image.read([move.path for move in (*swap.new_files, *swap.moves)])
        for move in swap.new_files:
            if digest_or_none(_content(pristine[move.path])) != move.old:
                raise AgentError(f"the release was not planned against {self._image}'s {move.path}")
        self.discard()
        origin = {"state": str(self._cache.parent), "user": procfs.user_name(os.geteuid())}
        self._mod.stage(swap.new_release, swap.new_files, image.known_as, blob, **origin)

    def apply(self, swap: Swap) -> None:
        self._mod.offer()

    def renew(self, lease: Lease) -> None:
        self._mod.renew(lease, travels=self._launch.clustered)

    def commit(self, swap: Swap) -> None:
        self._mod.commit()

    def restore(self, swap: Swap, blob: Callable[[str], bytes]) -> list[str]:
        self._mod.withdraw()
        return []

    def discard(self) -> None:
        image = self._image_files()
        options = Options(
            python=self._launch.vllm_python,
            on_mismatch=self._settings.on_mismatch,
            shared_files=self._settings.shared_files,
            is_live=True,
            image_journal=digest_or_none(self._in_image(_JOURNAL)),
        )
        self._mod.settle(options)
        image.save()
        self._first_ids.save()

    def marker(self) -> Marker | None:
        """The manifest is one. Another file could change while a launcher copies the folder."""
        if not (release := self._mod.release()):
            return None
        files = tuple((path, each["new"]) for path, each in release["files"].items() if each["new"])
        return Marker(release.get("state", "another folder"), release.get("user", "unknown"), files)

    def remove_servers_folder(self, folder: Path) -> None:
        remove_as_root(folder, self._image_files().image, self._launch.vllm_python)

    def served_hashes(self, paths: Sequence[str]) -> dict[str, str | None] | None:
        """With no container to look into, no file is served as it should be."""
        container = docker.find(self._settings.container) if self._settings.container else None
        if container is None or container.state != "running":
            return dict.fromkeys(paths, "no running container")
        visit = Visit.to_container(container, self._launch.vllm_python)
        try:
            files = visit.read(visit.ask({"op": "locate"})["root"], [*paths, _JOURNAL])
        except AgentError:  # It may have no vLLM, and a rollout must still be able to replace it.
            return dict.fromkeys(paths, "no running container")
        finally:
            visit.close()
        journal = _journal(files[_JOURNAL])
        served = {path: self._served_hash(path, _content(files[path]), journal) for path in paths}
        others = journal.keys() - set(paths)
        # An old copy of the folder placed those, unless `docker commit` made them the image's own.
        if others and _content(files[_JOURNAL]) != self._in_image(_JOURNAL):
            served |= dict.fromkeys(others, "another release")
        return served

    def _served_hash(self, path: str, served: bytes | None, journal: Any) -> str | None:
        """A shared file counts as the release's if run.sh put it there and its edits are intact."""
        if served is not None and path in self._settings.shared_files:
            released = self.read([path])[path]
            pristine = self._in_image(path)
            placed = journal.get(path, {}).get("placed") == [digest_or_none(released)]
            if placed and released is not None and keeps_edits(pristine or b"", released, served):
                return digest_or_none(released)
        return digest_or_none(served)

    def _in_image(self, path: str) -> bytes | None:
        return _content(self._image_files().read([path])[path])

    def _image_files(self) -> ImageFiles:
        return self._pristine or self._follow_tag()

    def _follow_tag(self) -> ImageFiles:
        image = docker.require_image(self._image).id
        if self._pristine is None or self._pristine.image != image:
            first = self._first_ids.of(image)
            self._pristine = ImageFiles(image, self._launch.vllm_python, self._cache, first)
        return self._pristine


def keeps_edits(pristine: bytes, released: bytes, served: bytes) -> bool:
    """Whether each run of lines that the release wrote is still there, and none that it cut."""
    old, new = pristine.splitlines(keepends=True), released.splitlines(keepends=True)
    for kind, *span in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        cut, written = b"".join(old[span[0] : span[1]]), b"".join(new[span[2] : span[3]])
        if kind == "delete" and served.count(cut) > released.count(cut):
            return False
        if kind in ("insert", "replace") and served.count(written) < released.count(written):
            return False
    return True


def _content(file: File | None) -> bytes | None:
    return file.content if file else None


def _journal(file: File | None) -> Any:
    try:
        return dict(json.loads(file.content)) if file else {}
    except (TypeError, ValueError):
        return {}
