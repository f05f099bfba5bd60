"""Where the controller keeps downloads that can be fetched again."""

import os
from pathlib import Path


def cache_dir() -> Path:
    if chosen := os.environ.get("SPARKCTL_CACHE_DIR"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sparkctl"
