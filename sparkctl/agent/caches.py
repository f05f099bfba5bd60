"""The compile caches that releases made for themselves."""

import re
import shutil
from pathlib import Path

from .state import State


def prune(root: str, before: State, after: State) -> None:
    """Only those of releases that this state has dropped: other installs may share the root."""
    for release in _releases(before) - _releases(after):
        if re.fullmatch(r"[0-9a-f]+", release):
            shutil.rmtree(Path(root, "sparkctl", release).expanduser(), ignore_errors=True)


def _releases(state: State) -> set[str]:
    return {entry.change.release.id for entry in state.entries()}
