"""Copies one host's vLLM sources, as they were before sparkctl changed them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from sparkctl.agent.host import Host
from sparkctl.deploy.fleet import fleet_of
from sparkctl.deploy.link import Link
from sparkctl.deploy.recovery import unsettled
from sparkctl.deploy.run import Run
from sparkctl.errors import BadInput, Refused
from sparkctl.project.selection import Selection, served_units
from sparkctl.release.drift import Drift
from sparkctl.release.tree import PristineTree

_FILES_A_REQUEST = 500


@contextmanager
def settled_host(selection: Selection) -> Iterator[Link]:
    """The one host that is selected, connected for reading."""
    with fleet_of(served_units(selection, whole=False), Run("import", selection)) as fleet:
        if len(fleet.links) > 1:
            raise BadInput(f"--hosts must match one host, and matches {len(fleet.links)}")
        link = fleet.links[0]
        link.open()
        if error := link.survey.site.error:
            raise Refused(f"{link.name}: {error}")
        if pending := unsettled(link):
            raise Refused(f"{link.name}: {pending}")
        yield link


def copy_pristine(link: Link, destination: Path) -> None:
    tree = PristineTree(link)
    paths = sorted({*link.call(Host.list_sources, "vllm"), *Drift.of(link.survey).pristine()})
    for first in range(0, len(paths), _FILES_A_REQUEST):
        for path, content in tree.read(paths[first : first + _FILES_A_REQUEST]).items():
            if content is not None:
                _write(destination, path, content)


def _write(root: Path, path: str, content: bytes) -> None:
    relative = PurePosixPath(path)
    if relative.is_absolute() or ".." in relative.parts or "\0" in path:
        raise Refused(f"the host named a file outside site-packages: {path!r}")
    (root / relative).parent.mkdir(parents=True, exist_ok=True)
    (root / relative).write_bytes(content)
