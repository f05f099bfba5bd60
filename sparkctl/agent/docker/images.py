"""Images, by name and by id."""

from ..errors import AgentError
from . import engine
from .containers import Container

_COMMIT_TIMEOUT = 1800


def image_id(image: str) -> str:
    try:
        return str(engine.ask("GET", f"/images/{image}/json")["Id"])
    except (engine.NotFound, TypeError):  # A name such as `a//b` is redirected, to no answer.
        raise AgentError(f"Docker has no image {image}; pull or build it on this host") from None


def snapshot(container: Container) -> str:
    """The id of a new image of its files as they are now."""
    query = {"container": container.id, "pause": 0}  # By default, Docker freezes it meanwhile.
    made = engine.ask("POST", "/commit", query, {}, _COMMIT_TIMEOUT)
    return str(made["Id"])
