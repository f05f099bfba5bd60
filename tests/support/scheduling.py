"""Shares the tests out among parallel workers so that nothing costly is set up twice."""

import pytest

# The longest go first, so that no worker is left with one of them at the end.
LONGEST_FIRST = ("guest", "vllm")


def _rank(item):
    marks = {mark.name for mark in item.iter_markers()}
    return [name not in marks for name in LONGEST_FIRST]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """One worker boots the guest, and a module's fixtures are made by one worker."""
    if not hasattr(config, "workerinput"):
        return
    groups = {}
    for item in items:
        name = "guest" if item.get_closest_marker("guest") else item.module.__name__
        item.add_marker(pytest.mark.xdist_group(name))
        groups.setdefault(name, []).append(item)
    ordered = sorted(groups.values(), key=lambda group: min(map(_rank, group)))
    items[:] = [item for group in ordered for item in group]
