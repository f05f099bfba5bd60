"""Gives the hosts of one run the same image, whatever its tag does meanwhile and whoever has it."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from sparkctl.agent.docker.images import repository_of
from sparkctl.agent.host import Host
from sparkctl.agent.runtimes.image import UNPUBLISHED, FoundImage
from sparkctl.agent.settings import Launch
from sparkctl.deploy.building import PATIENCE, show_progress
from sparkctl.deploy.link import Link
from sparkctl.errors import Refused, SparkctlError
from sparkctl.transport.client import HostError


class ImageSupply:
    def __init__(self, *, upgrade: bool) -> None:
        self._upgrade = upgrade
        self._links: dict[str, Link] = {}
        self._pins: dict[str, str] = {}
        self._pinning = threading.Lock()

    def add_hosts(self, links: Sequence[Link]) -> None:
        """These may be asked for an image."""
        self._links.update({link.name: link for link in links})

    def pinned(self, link: Link, launch: Launch) -> Launch:
        """With its image's digest. The first host to ask for a name decides for all."""
        runtime = launch.runtime
        if not runtime or not runtime.image or runtime.digest:
            return launch
        with self._pinning:
            if runtime.image not in self._pins:
                self._pins[runtime.image] = self._choose(link, runtime.image)
        return replace(launch, runtime=replace(runtime, digest=self._pins[runtime.image]))

    def provide(self, link: Link, launch: Launch) -> None:
        """Put the pinned image on the host: from its registry, or else from a host that has it."""
        if not launch.runtime or not (name := launch.runtime.image):
            return
        pin = launch.runtime.digest
        if link.call(Host.look_for_image, name, pin):
            return
        failure: SparkctlError = Refused(f"no host of this run has that build of {name}")
        if not pin.startswith(UNPUBLISHED):
            try:
                _pull(link, f"{repository_of(name)}@{pin}")
                return
            except HostError as error:
                failure = error
        if not (source := next(self._having(name, pin), None)):
            raise failure
        if not link.call(Host.hold_same_image, source[1]):
            _copy(*source, link)

    def _choose(self, link: Link, name: str) -> str:
        if not self._upgrade and (served := self._served(name)):
            return served
        found = [image for _, image in self._having(name)]
        newest = max(found, key=lambda image: image.created, default=None)
        if newest is None:
            return _pull(link, name)
        if self._upgrade and not newest.pin.startswith(UNPUBLISHED):
            try:
                return _pull(link, name)
            except HostError as error:
                instead = f"the newest {name} that a host has is taken instead"
                link.run.warn([link.name], f"{error.message}; {instead}")
        return newest.pin

    def _served(self, name: str) -> str:
        """What the name has come to on the other hosts, for one that joins them."""
        runtimes = (link.survey.state.release.launch.runtime for link in self._open())
        return next((it.digest for it in runtimes if it and it.image == name), "")

    def _having(self, name: str, pin: str = "") -> Iterator[tuple[Link, FoundImage]]:
        for link in self._open():
            with suppress(SparkctlError):  # Its own plan will say what is wrong with it.
                if image := link.call_once(Host.look_for_image, name, pin):
                    yield link, image

    def _open(self) -> list[Link]:
        return [link for link in [*self._links.values()] if link.is_open]


def _pull(link: Link, name: str) -> str:
    link.run.emit([link.name], "step", f"pulling {name}", "build")
    return link.call_until(show_progress(link), Host.pull_image, name, timeout=PATIENCE)


def _copy(source: Link, image: FoundImage, link: Link) -> None:
    """Through the controller, since the hosts may have no way to each other."""
    link.run.emit([link.name], "step", f"copying {image.name} from {source.name}", "build")
    sent, piece = 0, None
    while piece != b"":
        link.run.raise_if_cancelled()
        piece = source.call_once(Host.send_image, image, link.name, sent, timeout=PATIENCE)
        link.call_once(Host.receive_image, image, sent, piece, timeout=PATIENCE)
        sent += len(piece)
        link.run.emit([link.name], "progress", f"copying {image.name}: {sent >> 20} MiB", "build")
