"""Machines whose vLLM is in Docker. The sites are the real ones, and the engine is a folder.

The engine's own writes are steps too, and last only as far as Docker's do.
"""

import base64
import io
import json
import os
import re
import shutil
import sys
import tarfile
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

from sparkctl.agent import docker, durable, inspector, wire
from sparkctl.agent.docker import containers, images, layers
from sparkctl.agent.modfolder import apply
from sparkctl.agent.settings import CommandSettings, Runtime
from sparkctl.agent.sites import archive, visitor
from sparkctl.agent.sites.base import result_of
from sparkctl.agent.sites.container import ContainerSite
from sparkctl.agent.sites.image import ImageSite
from sparkctl.agent.sites.layer import LayerSite
from sparkctl.agent.sites.visit import Visit
from tests.faults.rig import Machine, Server

IMAGE = "toy:1"


class _InDocker(Machine):
    def tree(self):
        return _sources(self.site)

    @contextmanager
    def wired(self):
        with ExitStack() as stack:
            for owner, name, stand_in in self._engine():
                stack.enter_context(patch.object(owner, name, stand_in))
            yield

    def _engine(self):
        yield Visit, "ask", lambda _, request: self._answer(request)
        for module in (docker, images):
            yield module, "find_image", self._find_image
        for site in (ImageSite, LayerSite):
            yield site, "served_hashes", lambda *_: None

    def _find_image(self, name):
        return images.Image(name, "toy", (name,), {}) if name == IMAGE else None

    def _answer(self, request):
        request = json.loads(wire.dumps(request))
        if request["op"] == "cache_tag":
            return "cpython"
        if request["op"] == "install":
            request["python_version"] = sys.version_info[:2]
        if request["op"] in ("install", "recorded", "search"):
            request["root"] = str(self.site)
        return result_of(visitor._answer(request, vars(inspector)))


class _Throwaway(Server):
    """Each start has new files, and so no bytecode."""

    def __init__(self, machine):
        super().__init__(machine.site, machine.server.marks)
        self._machine = machine

    def load(self):
        parts = (text for path, text in self._machine.tree().items() if "/part_" in path)
        return {re.findall(r'MARK = "(\w+)"', text)[0] for text in parts}


class WithLayers(_InDocker):
    """An image is one file, with the contents that differ from the toy's."""

    def __init__(self, folder):
        super().__init__(folder)
        self._images = folder / "disk/images"
        self._images.mkdir()
        self.server = _Throwaway(self)

    def key(self):
        return "image 1"

    def make_site(self, launch=None):
        return LayerSite(Runtime(image="toy", id="1", location=IMAGE), self.store.folder)

    def tree(self):
        image, files = self.make_site().layer().image, _sources(self.site)
        layer = json.loads((self._images / image).read_text()) if image != IMAGE else {}
        files |= {path: it and base64.b64decode(it).decode() for path, it in layer.items()}
        return {path: text for path, text in files.items() if text is not None}

    def _engine(self):
        yield from super()._engine()
        yield layers, "draft", self._draft
        yield images, "tags_in", lambda _: [path.name for path in self._images.glob("toy*")]
        yield images, "remove_tag", lambda tag: durable.remove(self._images / tag)

    def _find_image(self, name):
        return (self._images / name).exists() or super()._find_image(name)

    @contextmanager
    def _draft(self, *_):
        files = {}
        yield SimpleNamespace(
            run=lambda _, request: files.update(request["files"]),
            commit=lambda tag: durable.write(self._images / tag, wire.dumps(files)),
        )


class WithModFolder(_InDocker):
    def __init__(self, folder):
        super().__init__(folder)
        self._mod = folder / "disk/mod"
        self.server = _Throwaway(self)

    def key(self):
        return str(self.folder / "disk/mod")

    def make_site(self, launch=None):
        settings = CommandSettings(kind="command", image=IMAGE, mod_dir=str(self._mod))
        return ImageSite(IMAGE, settings, self.launch, lambda _: self.store.folder)

    def tree(self):
        container = shutil.copytree(self.site, self.folder / "container")
        try:
            if self._mod.exists():
                options = apply.load(self._mod / apply.OPTIONS)
                apply.Tree(container, self._mod, options).move_to(apply.due_release(self._mod))
            return _sources(container)
        finally:
            shutil.rmtree(container)


class WithContainer(_InDocker):
    def __init__(self, folder):
        super().__init__(folder)
        self._policy = folder / "disk/restart-policy"
        self._policy.write_text("always")

    def key(self):
        return "container toy"

    def make_site(self, launch=None):
        return ContainerSite("toy", "python3", lambda _: self.store.folder)

    def boot(self):
        """Docker starts it before sparkctl can do anything, unless its policy is off."""
        self.server.stop()
        if self._policy.read_text() == "always":
            self.server.start()
        super().boot()

    def _engine(self):
        yield from super()._engine()
        yield containers, "_inspect", self._inspect
        yield docker, "changed_paths", lambda _: []
        yield docker, "set_restart_policy", lambda _, it: durable.write(self._policy, it.encode())
        yield docker, "put_archive", self._extract
        yield archive, "read", lambda _, root, paths: Visit([], "").read(root, [*paths])
        yield archive, "os", SimpleNamespace(sync=self._sync)
        yield ContainerSite, "edits_since", lambda *_: {}

    def _inspect(self, name):
        running = self.server.marks.exists()
        return docker.Container(
            *("1", name, IMAGE, IMAGE, None, "running" if running else "exited"),
            *(0, 0, 0, 0, False, 0, self._policy.read_text(), False, True, False),
            mounts=(containers.Mount("/", writable=True),),
            env=(),
        )

    def _extract(self, _, root, content):
        """As Docker does it: in place, and with no fsync. A tombstone stands for no file."""
        with tarfile.open(fileobj=io.BytesIO(content)) as tar:
            for member in tar:
                target = self.site / member.name
                if target.exists():
                    target.unlink()
                if not member.issym():
                    target.parent.mkdir(exist_ok=True)
                    with target.open("wb") as file:
                        os.write(file.fileno(), tar.extractfile(member).read())

    def _sync(self):
        for path in (self.site, *self.site.rglob("*")):
            durable.sync(path)


def _sources(root):
    return {str(path.relative_to(root)): path.read_text() for path in root.glob("vllm/**/*.py")}
