"""The compile caches that releases made for themselves."""

import os
import re
import shutil
from pathlib import Path

from .sites.base import Site
from .state import Release, State


def prune(before: State, after: State, site: Site) -> None:
    """Only those of releases that this state has dropped: other servers may share the root."""
    for cache in _caches(before) - _caches(after):
        shutil.rmtree(cache, ignore_errors=True)
        if cache.exists():
            site.remove_servers_folder(cache)


def name_of(release: Release) -> str:
    return release.launch.compile_cache or release.id


def _caches(state: State) -> set[Path]:
    named = [(change.release, name_of(change.release)) for change in state.changes()]
    if pending := state.pending:
        named += [(pending.change.release, name) for _, name in pending.replaced]
    return {
        Path(os.path.expanduser(release.launch.cache_root), "sparkctl", name).absolute()
        for release, name in named
        if re.fullmatch(r"[0-9a-f]+", name)
    }
