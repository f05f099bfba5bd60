"""The places where a host keeps vLLM's files."""

from ..settings import Setup
from .base import Site
from .directory import DirectorySite


def make_site(setup: Setup) -> Site:
    return DirectorySite(setup.vllm_python)
