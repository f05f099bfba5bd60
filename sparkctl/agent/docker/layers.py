"""Adds a layer to an image, by running builder.py in a container of it.

`docker build` would need BuildKit to keep a secret out of the image's history. Here the request
arrives on stdin, and the container is made by the API, since the `docker` command would add the
user's proxies, passwords included, to the variables that the new image inherits.
"""

import inspect
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import wire
from . import builder, client, containers, engine, images

_PROGRAM = ("-B", "-c", "import json,sys;exec(json.loads(sys.stdin.readline()))")


@dataclass(frozen=True)
class Draft:
    container: str
    base: images.Image

    def run(
        self, task: str, request: Mapping[str, Any], watch: client.Watcher | None = None
    ) -> Any:
        lines = b"%b\n%b\n" % (wire.dumps(inspect.getsource(builder)), wire.dumps(request))
        attach = ["start", "--attach", "--interactive", self.container]
        output = client.run(task, attach, lines, watch)
        return json.loads(output.rpartition(builder.ANSWER)[2].partition("\n")[0])

    def commit(self, tag: str) -> None:
        # Docker fills what is left out from the container, whose entrypoint is the builder.
        images.commit(self.container, {"Entrypoint": [], **self.base.configuration}, tag)
        os.sync()  # Docker doesn't, and a layer that a power cut has torn would keep its tag.


@contextmanager
def draft(name: str, base: str, python: str, wheels: Path | None = None) -> Iterator[Draft]:
    """A container of that name. It has a network only if it has a folder of wheels."""
    image = images.require_image(base)
    mounts = [{"Type": "bind", "Source": str(wheels), "Target": builder.WHEELS, "ReadOnly": True}]
    settings = {
        "Image": base,
        "Entrypoint": [python, *_PROGRAM],
        "User": "0",
        **dict.fromkeys(("OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout"), True),
        "HostConfig": {
            "Runtime": "runc",  # NVIDIA's would leave stubs of the host's driver in the layer.
            "NetworkMode": "host" if wheels else "none",
            "Mounts": mounts if wheels else [],
            "LogConfig": {"Type": "none"},
        },
    }
    containers.remove(name)  # An agent that was killed may have left it.
    made = engine.ask("POST", "/containers/create", {"name": name}, settings)
    try:
        yield Draft(made["Id"], image)
    finally:
        containers.remove(name)
