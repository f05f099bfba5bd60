"""Calls a function before every change to the files under a folder.

Audit hooks see each change whichever API makes it, so a new step in the agent can't be missed.
"""

import os
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

_CHANGES = {"os.chmod", "os.chown", "os.mkdir", "os.remove", "os.rmdir", "os.truncate"}
_TO_A_SECOND_PATH = {"os.link", "os.rename", "os.symlink"}
_watchers = {}


@dataclass(frozen=True)
class Step:
    action: str
    path: str

    @property
    def needs_space(self):
        if self.action in ("create", "os.mkdir"):
            return not os.path.exists(self.path)
        return self.action in ("write", "os.link", "os.symlink")


@contextmanager
def watching(folder, before_step):
    """Meanwhile fsync only counts as a step, which makes thousands of runs quick."""
    _install_hook()
    real = os.write, os.fsync
    os.write = lambda descriptor, data: _tell("write", descriptor) or real[0](descriptor, data)
    os.fsync = lambda descriptor: _tell("fsync", descriptor)
    _watchers[str(folder)] = before_step
    try:
        yield
    finally:
        del _watchers[str(folder)]
        os.write, os.fsync = real


@cache
def _install_hook():
    sys.addaudithook(_audit)


def _audit(event, arguments):
    if not _watchers:
        return
    if event in _CHANGES:
        _tell(event, arguments[0])
    elif event in _TO_A_SECOND_PATH:
        _tell(event, arguments[1])
    elif event == "open" and arguments[2] & os.O_CREAT:
        _tell("create", arguments[0])


def _tell(action, target):
    path = os.readlink(f"/proc/self/fd/{target}") if isinstance(target, int) else os.fspath(target)
    for folder, before_step in list(_watchers.items()):
        if f"{path}/".startswith(f"{folder}/"):
            before_step(Step(action, path))
