"""Folders in the cache that are filled once, however many processes ask and however they end."""

import fcntl
import shutil
from collections.abc import Callable
from pathlib import Path

from sparkctl.cache import cache_dir
from sparkctl.sandbox.steps import Progress


def cached_folder(name: str, fill: Callable[[Path], None], progress: Progress) -> Path:
    """Filled in place, since a virtual environment can't be moved; a mark says that it is whole."""
    folder = cache_dir().absolute() / "sandbox" / name
    whole = folder / ".complete"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (folder.parent / f"{name}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress.step(f"Waiting for another sparkctl to finish {name}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not whole.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            whole.touch()
    return folder
