"""The compile caches that releases made for themselves."""

import os
import re
from pathlib import Path

from .sites.base import Site
from .state import State


def prune(root: str, before: State, after: State, site: Site) -> None:
    """Only those of releases that this state has dropped: other installs may share the root."""
    for release in _releases(before) - _releases(after):
        if re.fullmatch(r"[0-9a-f]+", release):
            import shutil  # slow to import, and seldom needed

            cache = Path(os.path.expanduser(root), "sparkctl", release).absolute()
            shutil.rmtree(cache, ignore_errors=True)
            if cache.exists():
                site.remove_servers_folder(cache)


def _releases(state: State) -> set[str]:
    return {entry.change.release.id for entry in state.entries()}
