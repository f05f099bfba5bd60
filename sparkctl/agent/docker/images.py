"""Finds, tags and removes images, and tells whether two are the same.

Docker's id does not tell. It differs between the classic store and the containerd store, and in
the latter it changes with every rebuild, even one that comes from the cache.
"""

import json
import tarfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import durable, wire
from ..errors import AgentError
from ..hashing import digest
from . import engine
from .containers import Container

_COMMIT_TIMEOUT = 1800
_REGISTRY_TIMEOUT = 60
# What a container inherits. Engines differ in what else they report, and labels hold build dates.
_CONFIGURATION = ("Cmd", "Entrypoint", "Env", "StopSignal", "User", "Volumes", "WorkingDir")


@dataclass(frozen=True)
class Image:
    id: str
    architecture: str
    layers: tuple[str, ...]
    configuration: Mapping[str, Any] = field(repr=False)
    tags: tuple[str, ...] = ()
    digests: tuple[str, ...] = ()
    """Each is REPOSITORY@sha256:..., as a registry would know it."""
    manifests: tuple[str, ...] = ()
    """The digest of each platform's part. Only the containerd store has them."""
    size: int = 0
    created: float = 0

    @property
    def identity(self) -> str:
        return digest(json.dumps([self.layers, self.configuration], sort_keys=True).encode())


class FirstIds:
    """Knows an image by the id that it had when this server first met its layers."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._first: dict[str, str] = {}
        """By Docker's id and by identity."""
        with suppress(OSError, ValueError):
            self._first = wire.decode(dict[str, str], json.loads(file.read_bytes()))
        self._saved = len(self._first)

    def of(self, image_id: str) -> str:
        if image_id not in self._first and (image := find_image(image_id)):
            self._first[image_id] = self._first.setdefault(image.identity, image_id)
        return self._first.get(image_id, image_id)

    def save(self) -> None:
        if len(self._first) > self._saved:
            with suppress(OSError):  # A full disk must not stop an undo.
                durable.write(self._file, wire.dumps(self._first))
                self._saved = len(self._first)


def find_image(name: str) -> Image | None:
    try:
        facts = engine.ask("GET", f"/images/{name}/json", {"manifests": 1})
    except engine.NotFound:
        return None
    if facts is None:  # A name such as `a//b` is redirected, to no answer.
        return None
    configuration = facts.get("Config") or {}
    return Image(
        id=facts["Id"],
        architecture=facts.get("Architecture", ""),
        layers=tuple(facts["RootFS"].get("Layers") or ()),
        configuration={key: configuration[key] for key in _CONFIGURATION if configuration.get(key)},
        tags=tuple(facts.get("RepoTags") or ()),
        digests=tuple(facts.get("RepoDigests") or ()),
        manifests=tuple(manifest["ID"] for manifest in facts.get("Manifests") or ()),
        size=facts.get("Size", 0),
        created=engine.seconds(facts.get("Created") or ""),
    )


def require_image(name: str) -> Image:
    if image := find_image(name):
        return image
    raise AgentError(f"Docker has no image {name}; pull or build it on this host")


def repository_of(name: str) -> str:
    """The name without its tag and digest, as short as Docker shows it."""
    registry, slash, last = name.partition("@")[0].rpartition("/")
    whole = f"{registry}{slash}{last.partition(':')[0]}"
    return whole.removeprefix("docker.io/").removeprefix("library/")


def is_local_name(name: str) -> bool:
    """A name without a slash is taken for a local build's: no official image has vLLM."""
    return "/" not in name


def newest_digest(name: str) -> str:
    """What the name stands for in its registry, which is asked without a login."""
    answer = engine.ask("GET", f"/distribution/{name}/json", timeout=_REGISTRY_TIMEOUT)
    return str(answer["Descriptor"]["digest"])


def host_architecture() -> str:
    return str(engine.ask("GET", "/version")["Arch"])


def all_ids() -> set[str]:
    return {row["Id"] for row in engine.ask("GET", "/images/json", {"all": 1})}


def tags_in(repository: str) -> list[str]:
    rows = engine.ask("GET", "/images/json", {"filters": json.dumps({"reference": [repository]})})
    tags = {tag for row in rows for tag in row["RepoTags"] or ()}
    return sorted(tag for tag in tags if tag.startswith(f"{repository}:"))


def add_tag(image: Image, tag: str) -> None:
    engine.ask("POST", f"/images/{image.id}/tag", _parts(tag))


def remove_tag(tag: str) -> None:
    """With its last tag the image goes too, but never its parent. Refused while it is in use."""
    with suppress(engine.NotFound):
        engine.ask("DELETE", f"/images/{tag}", {"noprune": 1})


def remove_only_tag(tag: str) -> None:
    """Leave the image. Docker has no such verb, so the tag first moves to an empty image."""
    image = find_image(tag)
    if image and all(each == tag for each in image.tags):
        empty = bytes(tarfile.RECORDSIZE)
        with engine.opened(
            "POST", "/images/create", {"fromSrc": "-", **_parts(tag)}, empty
        ) as reply:
            reply.read()
        if require_image(tag).id == image.id:
            return
    remove_tag(tag)


def snapshot(container: Container) -> str:
    """The id of a new image of its files as they are now."""
    return commit(container.id, {})


def commit(container: str, configuration: Mapping[str, Any], tag: str = "") -> str:
    query = {"container": container, "pause": 0}  # By default, Docker freezes it meanwhile.
    query |= _parts(tag) if tag else {}
    return str(engine.ask("POST", "/commit", query, configuration, _COMMIT_TIMEOUT)["Id"])


def _parts(tag: str) -> dict[str, str]:
    repository, _, version = tag.rpartition(":")
    return {"repo": repository, "tag": version}
