"""Images, by name and by id."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import AgentError
from . import engine
from .containers import Container

_COMMIT_TIMEOUT = 1800


def image_id(image: str) -> str:
    try:
        return str(engine.ask("GET", f"/images/{image}/json")["Id"])
    except (engine.NotFound, TypeError):  # A name such as `a//b` is redirected, to no answer.
        raise AgentError(f"Docker has no image {image}; pull or build it on this host") from None


@contextmanager
def snapshot(container: Container) -> Iterator[str]:
    """The id of an image of its files as they are now."""
    image = engine.ask("POST", "/commit", {"container": container.id}, {}, _COMMIT_TIMEOUT)["Id"]
    try:
        yield image
    finally:
        engine.ask("DELETE", f"/images/{image}", {"force": 1, "noprune": 1})
