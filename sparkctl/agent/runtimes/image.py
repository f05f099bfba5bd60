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
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from .. import docker, durable, wire
from ..docker import builder, client, images, layers, options
from ..errors import AgentError
from ..hashing import digest
from ..redaction import redact, secrets_of
from ..settings import Launch, Runtime
from .base import Progress, Runtimes

_UNPUBLISHED = "layers:"
"""Begins the pin of an image that no registry is known to have. Its identity follows."""
_WHEEL = re.compile(r"[0-9a-f]{64}/[^/]+\.whl(\[.*\])?")
_FOR_INSTALLERS = re.compile(r"(?i)(PIP|UV)_\w*INDEX\w*|(https?|no)_proxy")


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

    def find(self, wanted: Runtime) -> Runtime | None:
        if wanted.id:
            fitting = [replace(wanted, location=self._tag(wanted.id))]
        else:
            fitting = self._built_as(wanted)
        return next((each for each in fitting if docker.find_image(each.location)), None)

    def build(self, wanted: Runtime, env: Mapping[str, str], progress: Progress) -> Runtime:
        pin = wanted.digest or self._pin_newest(wanted, progress)
        base = self._hold(wanted, pin, progress)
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
        ledger.runtimes = [runtime for runtime in ledger.runtimes if runtime.id in ids]
        self._save(ledger)

    # The image that the play names

    def _pin_newest(self, wanted: Runtime, progress: Progress) -> str:
        """An image that is here is pulled again only by a second build of the same runtime."""
        name = _name(wanted)
        image = docker.find_image(name)
        # A name without a slash is a local build's. Docker Hub has no vLLM by such a name.
        may_pull = "/" in name and "@" not in name and bool(image and image.digests)
        if image is None or (may_pull and self._built_as(wanted)):
            return self._pull(name, progress)
        return _pin(name, image)

    def _hold(self, wanted: Runtime, pin: str, progress: Progress) -> docker.Image:
        name, tag = _name(wanted), self._base_tag(pin)
        if held := docker.find_image(tag):
            return held
        if pin.startswith(_UNPUBLISHED):
            image = docker.find_image(name)
            if image is None or _UNPUBLISHED + image.identity != pin:
                raise AgentError(f"this host lacks that build of {name}, and no registry has it")
        else:
            pinned = f"{images.repository_of(name)}@{pin}"
            if not (image := docker.find_image(pinned)):
                self._pull(pinned, progress)
                return docker.require_image(tag)
        _check_architecture(name, image)
        self._save(self._load())  # From now on there is something to prune.
        images.add_tag(image, tag)
        return image

    def _pull(self, name: str, progress: Progress) -> str:
        """Pull it and hold it. Returns its pin."""
        known = images.all_ids()
        client.pull(name, progress)
        image = docker.require_image(name)
        pin = _pin(name, image)
        tag, ledger = self._base_tag(pin), self._load()
        if image.id not in known:
            ledger.fetched[tag] = [name]
        self._save(ledger)
        images.add_tag(image, tag)
        try:
            _check_architecture(name, image)
        except AgentError:
            self._release(tag, ledger.fetched.get(tag))
            raise
        os.sync()  # Docker doesn't, and a layer that a power cut has torn is not pulled again.
        return pin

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
        secrets = [secret for name, value in env.items() for secret in secrets_of(name, value)]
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

    def _built_as(self, wanted: Runtime) -> list[Runtime]:
        """Newest first."""
        return [it for it in self._load().runtimes[::-1] if it.as_asked() == wanted.as_asked()]

    def _load(self) -> _Ledger:
        """Without it, images are only kept for longer."""
        with suppress(FileNotFoundError, ValueError):
            ledger: _Ledger = wire.decode(_Ledger, json.loads(self._file.read_bytes()))
            return ledger
        return _Ledger()

    def _save(self, ledger: _Ledger) -> None:
        durable.make_folder(self.state_folder)
        durable.write(self._file, wire.dumps(ledger))


def _name(runtime: Runtime) -> str:
    assert runtime.image
    return runtime.image


def _pin(name: str, image: docker.Image) -> str:
    if "@" in name:
        return name.partition("@")[2]
    # The containerd store has a digest for a local build too.
    prefix = f"{images.repository_of(name)}@"
    published = [each for each in image.digests if each.startswith(prefix) and "/" in name]
    return min(published).removeprefix(prefix) if published else _UNPUBLISHED + image.identity


def _check_architecture(name: str, image: docker.Image) -> None:
    if image.architecture != (own := images.host_architecture()):
        raise AgentError(
            f"image {name} is built for {image.architecture or 'another architecture'}, and this "
            f"host is {own}. Use a tag that has a build for {own}"
        )
