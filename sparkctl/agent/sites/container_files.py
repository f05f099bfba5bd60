"""Looks into a named container, whether it runs, has stopped or dies while we look."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from .. import docker
from ..errors import AgentError
from . import archive
from .visit import File, Visit, VisitFailed, of_image

_FINDS_PACKAGES = ("PATH=", "PYTHON", "VIRTUAL_ENV=", "HOME=")
_INSTALLED = (".dist-info", ".pth", ".egg-link")


class ContainerFiles:
    def __init__(self, python: str, first_ids: docker.FirstIds) -> None:
        self._python, self._first_ids = python, first_ids
        self._visits: dict[str, Visit] = {}
        self._twins: dict[str, Visit] = {}
        self._roots: dict[str, str] = {}

    def ask(self, container: docker.Container, request: Mapping[str, Any]) -> Any:
        try:
            answer = self._visit(container).ask(request)
        except VisitFailed:
            answer = self._ask_twin(container, request)
        if request["op"] != "install":
            return answer
        self._roots[container.id] = answer["root"]
        return of_image(answer, self._first_ids.of(container.image))

    def root(self, container: docker.Container) -> str:
        if container.id not in self._roots:
            self.ask(container, {"op": "install"})
        return self._roots[container.id]

    def read(self, container: docker.Container, paths: Sequence[str]) -> dict[str, File | None]:
        root = self.root(container)
        try:
            return self._visit(container).read(root, paths)
        except VisitFailed:
            return archive.read(container, root, paths)

    def sweep(self, container: docker.Container, root: str, paths: Sequence[str]) -> None:
        """Tombstones are harmless, so a container that is down keeps them."""
        request = {"op": "sweep", "root": root, "paths": paths}
        try:
            self._visit(container).ask(request)
        except VisitFailed:
            return
        except AgentError:  # The container's own user may not write there.
            as_root = Visit.to_container(container, self._python, "--user=0")
            with contextlib.closing(as_root), contextlib.suppress(VisitFailed):
                as_root.ask(request)

    def _visit(self, container: docker.Container) -> Visit:
        if container.state != "running":
            raise VisitFailed(container.describe())
        return self._visits.setdefault(container.id, Visit.to_container(container, self._python))

    def _ask_twin(self, container: docker.Container, request: Mapping[str, Any]) -> Any:
        with contextlib.suppress(KeyError, VisitFailed):
            return self._twins[container.run_id].ask(request)
        twin = self._twins[container.run_id] = self._make_twin(container)
        return twin.ask(request)

    def _make_twin(self, container: docker.Container) -> Visit:
        """Its image will do, unless it is gone, or the container has packages of its own."""
        env = (f"--env={pair}" for pair in container.env if pair.startswith(_FINDS_PACKAGES))
        options = [f"--volumes-from={container.id}:ro", *env]
        has_own = any(path.endswith(_INSTALLED) for path in docker.changed_paths(container))
        if has_own or not docker.find_image(container.image):
            return Visit.to_snapshot(docker.snapshot(container), self._python, *options)
        return Visit.to_image(container.image, self._python, *options)
