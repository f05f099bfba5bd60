"""Images as runtimes: pulled or found, pinned, and given a layer with the play's packages.

Each server holds its images by tags in a repository of its own, so that neither a tag that moves
nor `docker image prune` takes them, and so that removing them can't hurt another server:

    base-PIN        the image that the play names
    RUNTIME         that image with its packages
    RUNTIME-FILES   that with a release's patches, which sites/layer.py makes
"""

import json
import os
import re
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from .. import docker, durable, wire
from ..docker import builder, client, images, layers, options
from ..errors import AgentError
from ..hashing import digest
from ..redaction import redact, secrets_of_env
from ..settings import Launch, Runtime
from .base import Progress, Runtimes

UNPUBLISHED = "layers:"
"""Begins the pin of an image that no registry is known to have. Its identity follows."""
_PIECE = 8 << 20
_INTERRUPTED = "the connection broke while {name} was being copied; run again"
_WHEEL = re.compile(r"[0-9a-f]{64}/[^/]+\.whl(\[.*\])?")
_FOR_INSTALLERS = re.compile(r"(?i)(PIP|UV)_\w*INDEX\w*|(https?|no)_proxy")


@dataclass(frozen=True)
class FoundImage:
    name: str
    pin: str
    id: str
    """Docker's, on the host that has it."""
    identity: str
    created: float
    size: int


@dataclass
class _Ledger:
    runtimes: list[Runtime] = field(default_factory=list)
    """Oldest first."""
    fetched: dict[str, list[str]] = field(default_factory=dict)
    """By the tag that holds it, the other names that fetching an image gave it."""


class Images(Runtimes):
    def __init__(self, state_folder: Path) -> None:
        super().__init__(state_folder)
        self._repository = options.server_name(state_folder)
        self._file = state_folder / "images.json"
        self._savings: dict[str, client.Saving] = {}
        self._loading: tuple[client.Loading, set[str]] | None = None

    def find(self, wanted: Runtime) -> Runtime | None:
        if wanted.id:
            fitting = [replace(wanted, location=self._tag(wanted.id))]
        else:
            alike = (it for it in self._load().runtimes if it.as_asked() == wanted.as_asked())
            fitting = [it for it in alike if wanted.digest in ("", it.digest)][::-1]
        return next((each for each in fitting if docker.find_image(each.location)), None)

    def build(self, wanted: Runtime, env: Mapping[str, str], progress: Progress) -> Runtime:
        assert wanted.image
        pin = wanted.digest or self.pull(wanted.image, progress)
        base = self._base(wanted.image, pin, progress)
        if wanted.packages:
            runtime = self._install(replace(wanted, digest=pin), base, env, progress)
        else:
            runtime = self._identified(replace(wanted, digest=pin), base, {})
            if not docker.find_image(runtime.location):
                images.add_tag(base, runtime.location)
        ledger = self._load()
        ledger.runtimes = [*(each for each in ledger.runtimes if each != runtime), runtime]
        self._save(ledger)
        return runtime

    def python(self, launch: Launch, env: Mapping[str, str]) -> list[str]:
        assert launch.runtime
        return [
            *options.command("run"),
            *options.run_options(launch, env, self.state_folder),
            *("--rm", "--interactive", "--init", f"--entrypoint={launch.runtime.python}"),
            launch.runtime.location,
        ]

    def prune(self, keep: Collection[Runtime]) -> None:
        if not self._file.exists():
            return  # This server never had an image, and the host may have no Docker.
        docker.remove(self._workshop)
        if not keep and (server := docker.find(self._repository)) and not server.is_up:
            docker.remove(server.name)
        ledger, ids = self._load(), {runtime.id for runtime in keep}
        kept_bases = {self._base_tag(runtime.digest) for runtime in keep}
        bases = [tag for tag in images.tags_in(self._repository) if ":base-" in tag]
        # Patches first, as the classic store keeps an image that has children.
        for tag in sorted(set(images.tags_in(self._repository)) - set(bases), key=len)[::-1]:
            if tag.partition(":")[2].partition("-")[0] not in ids:
                with suppress(docker.DockerError):  # In use; the next time may do.
                    images.remove_tag(tag)
        for tag in set(bases) - kept_bases:
            with suppress(docker.DockerError):
                self._release(tag, ledger.fetched.get(tag))
                ledger.fetched.pop(tag, None)
        for pointers in self.state_folder.glob("layers/*") if keep else ():
            if pointers.name not in ids:
                shutil.rmtree(pointers)
        ledger.runtimes = [runtime for runtime in ledger.runtimes if runtime.id in ids]
        self._save(ledger)

    # The image that the play names

    def look_for(self, name: str, pin: str = "") -> FoundImage | None:
        """The image with that pin, or else whichever has that name on this host."""
        image = self._pinned(name, pin) if pin else docker.find_image(name)
        if image is None:
            return None
        pin = pin or _pin(name, image)
        return FoundImage(name, pin, image.id, image.identity, image.created, image.size)

    def pull(self, name: str, progress: Progress) -> str:
        """Pull it and hold it. Returns its pin."""
        known = images.all_ids()
        client.pull(name, progress)
        image = docker.require_image(name)
        pin = _pin(name, image, is_pulled=True)
        self._hold(name, pin, image, None if image.id in known else [name])
        return pin

    def hold_same(self, theirs: FoundImage) -> bool:
        """Whether this host has that image, which its engine may know by another digest."""
        image = self._pinned(theirs.name, theirs.pin) or docker.find_image(theirs.name)
        if image is None or image.identity != theirs.identity:
            return False
        self._hold(theirs.name, theirs.pin, image, None)
        return True

    def send(self, image: FoundImage, receiver: str, offset: int) -> bytes:
        """The next piece of its `docker save`, and an empty one at the end."""
        if offset == 0:
            self._savings[receiver] = client.Saving(image.id)
        if receiver not in self._savings:
            raise AgentError(_INTERRUPTED.format(name=image.name))
        return self._savings[receiver].read(_PIECE)

    def receive(self, theirs: FoundImage, offset: int, piece: bytes) -> None:
        if offset == 0:
            self._loading = client.Loading(theirs.name, theirs.size), images.all_ids()
        if self._loading is None:
            raise AgentError(_INTERRUPTED.format(name=theirs.name))
        loading, known = self._loading
        if piece:
            loading.write(piece)
            return
        image = docker.require_image(loading.finish())
        self._hold(theirs.name, theirs.pin, image, None if image.id in known else [])

    def _base(self, name: str, pin: str, progress: Progress) -> docker.Image:
        if image := self._pinned(name, pin):
            self._hold(name, pin, image, None)
        elif pin.startswith(UNPUBLISHED):
            raise AgentError(f"this host lacks that build of {name}, and no registry has it")
        else:
            self.pull(f"{images.repository_of(name)}@{pin}", progress)
        return docker.require_image(self._base_tag(pin))

    def _pinned(self, name: str, pin: str) -> docker.Image | None:
        if held := docker.find_image(self._base_tag(pin)):
            return held
        if not pin.startswith(UNPUBLISHED):
            return docker.find_image(f"{images.repository_of(name)}@{pin}")
        image = docker.find_image(name)
        return image if image and UNPUBLISHED + image.identity == pin else None

    def _hold(self, name: str, pin: str, image: docker.Image, fetched: list[str] | None) -> None:
        """`fetched` has the names that fetching gave it, and is None if it was here before."""
        tag, ledger = self._base_tag(pin), self._load()
        if fetched is not None:
            ledger.fetched[tag] = fetched
        self._save(ledger)
        images.add_tag(image, tag)
        if image.architecture != (own := images.host_architecture()):
            self._release(tag, ledger.fetched.get(tag))
            raise AgentError(
                f"image {name} is built for {image.architecture or 'another architecture'}, and "
                f"this host is {own}. Use a tag that has a build for {own}"
            )
        if fetched is not None:
            os.sync()  # Docker doesn't, and a layer that a power cut has torn is not pulled again.

    def _release(self, tag: str, names: list[str] | None) -> None:
        """`names` is None for an image that was here before, which stays."""
        if names is None:
            images.remove_only_tag(tag)
            return
        held = docker.find_image(tag)
        for name in names:
            if held and (named := docker.find_image(name)) and named.id == held.id:
                images.remove_tag(name)
        images.remove_tag(tag)

    # Its packages

    def _install(
        self, wanted: Runtime, base: docker.Image, env: Mapping[str, str], progress: Progress
    ) -> Runtime:
        env = {n: value for n, value in os.environ.items() if _FOR_INSTALLERS.fullmatch(n)} | {
            **env
        }
        secrets = secrets_of_env(env)
        lines = [f"{builder.WHEELS}/{it}" if _WHEEL.fullmatch(it) else it for it in wanted.packages]
        request = {"op": "install", "requirements": lines, "versions": wanted.versions, "env": env}

        def watch(output: str, written: int) -> None:
            last = redact(output.rpartition("\n")[0].rpartition("\n")[2].strip(), secrets)
            progress(f"installing packages: {last[:100]}" if last else "installing packages")

        durable.make_folder(self.wheels)
        tag = self._base_tag(wanted.digest)
        with layers.draft(self._workshop, tag, wanted.python, self.wheels) as draft:
            try:
                installed = draft.run(f"install the packages in {wanted.image}", request, watch)
            except AgentError as error:
                raise AgentError(redact(str(error), secrets)) from None
            runtime = self._identified(wanted, base, installed)
            if not docker.find_image(runtime.location):  # If it is there, it may be serving.
                draft.commit(runtime.location)
        return runtime

    def _identified(
        self, wanted: Runtime, base: docker.Image, installed: Mapping[str, list[str]]
    ) -> Runtime:
        """Not by the new layer's hash, which holds the time of day."""
        wheels = sorted(filter(_WHEEL.fullmatch, wanted.packages))
        name = digest(wire.dumps([base.identity, wanted.python, installed, wheels]))[:12]
        versions = {package: version for package, (version, _) in installed.items()}
        return replace(wanted, id=name, location=self._tag(name), versions=versions)

    # Names and records

    @property
    def _workshop(self) -> str:
        return f"{self._repository}-packages"

    def _tag(self, version: str) -> str:
        return f"{self._repository}:{version}"

    def _base_tag(self, pin: str) -> str:
        return self._tag(f"base-{pin.partition(':')[2][:12]}")

    def _load(self) -> _Ledger:
        """Without it, images are only kept for longer."""
        with suppress(FileNotFoundError, ValueError):
            ledger: _Ledger = wire.decode(_Ledger, json.loads(self._file.read_bytes()))
            return ledger
        return _Ledger()

    def _save(self, ledger: _Ledger) -> None:
        durable.make_folder(self.state_folder)
        durable.write(self._file, wire.dumps(ledger))


def _pin(name: str, image: docker.Image, *, is_pulled: bool = False) -> str:
    if "@" in name:
        return name.partition("@")[2]
    prefix = f"{images.repository_of(name)}@"
    digests = [each.removeprefix(prefix) for each in image.digests if each.startswith(prefix)]
    # The containerd store has a digest for a local build too.
    is_published = digests and (is_pulled or not images.is_local_name(name))
    return min(digests) if is_published else UNPUBLISHED + image.identity
