"""Why a user's own launcher would not bring the running container back as it is."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress

from ..errors import AgentError
from .containers import Container
from .images import Image, find_image, is_local_name, newest_digest

_PULLS = re.compile(
    r"""
      --pull[=\ ]["']?always\b
    | \bdocker(\ +image)?\ +pull\b
    | \bdocker[\ -]+compose\b[^;&|]*\ pull\b
    | \bpull_policy["']?:\ *["']?(always|daily|weekly|every_|refresh)
    """,
    re.VERBOSE,
)
# As in `docker image inspect NAME || docker pull NAME`, which pulls only what is absent.
_IF_ABSENT = re.compile(r"\binspect\b.*(\n[^\n]*){0,3}?\bdocker( +image)? +pull\b")
_SPARKRUN = re.compile(r"\bsparkrun +run\b")


def image_obstacles(container: Container, scripts: Iterable[str]) -> list[str]:
    """For a container that each start makes anew. `scripts` are the texts that a start runs."""
    name = container.image_name
    image = find_image(name)
    if image is None:
        return [f"the running container's image, {name}, is gone"]
    if not _runs(container, image):
        return [f"{name} is no longer the image that the running container was made from"]
    if not pulls(name, scripts):
        return []
    try:
        newest = newest_digest(name)
    except AgentError as error:
        return [
            f"the launcher pulls {name} at each start, and there is no telling what it would get "
            f"({error}); pin it by digest"
        ]
    if any(each.endswith(newest) for each in image.digests):
        return []
    return [f"the launcher pulls {name} at each start, and its registry has a newer image"]


def mount_obstacles(container: Container) -> list[str]:
    """For a container that lives on. Docker would refuse it, or mount an empty folder."""
    gone = []
    for source in filter(None, (mount.source for mount in container.mounts)):
        with suppress(PermissionError):
            try:
                os.stat(source)
            except FileNotFoundError:
                gone.append(f"{source}, which container {container.name} mounts, is gone")
    return gone


def pulls(image_name: str, scripts: Iterable[str]) -> bool:
    """Whether a start asks the registry what the name stands for now."""
    if "sha256:" in image_name or is_local_name(image_name):
        return False
    text = re.sub(r"(?m)^\s*#.*$", "", "\n".join(scripts)).replace("\\\n", " ")
    tag = image_name.rpartition("/")[2].partition(":")[2] or "latest"
    if _SPARKRUN.search(text) and tag == "latest":
        return True
    return any(map(_PULLS.search, _IF_ABSENT.sub("", text).splitlines()))


def _runs(container: Container, image: Image) -> bool:
    # The containerd store drops the old record at a rebuild, so only the manifest may be left.
    if container.image == image.id or container.manifest in image.manifests:
        return True
    own = find_image(container.image)
    return own is not None and own.identity == image.identity
