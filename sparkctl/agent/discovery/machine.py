"""The facts about a host that decide whether sparkctl can work there."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from .. import procfs
from ..shell import run
from .findings import Folder, Machine
from .servers import find_servers

_LOGIND = ["org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"]


def examine(folders: Sequence[str]) -> Machine:
    return Machine(
        user=procfs.user_name(os.geteuid()),
        python=sys.executable,
        python_version="{}.{}.{}".format(*sys.version_info),
        kills_at_logout=_kills_at_logout(),
        folders=[_folder(Path(each).expanduser().absolute()) for each in folders],
        servers=find_servers(),
    )


def _folder(path: Path) -> Folder:
    """One that is yet to be made is judged by the nearest that exists."""
    nearest = next(each for each in (path, *path.parents) if os.path.exists(each))
    writable = nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)
    return Folder(str(path), writable, shutil.disk_usage(nearest).free)


def _kills_at_logout() -> bool:
    if not os.path.isdir("/run/systemd/system"):
        return False
    answer = run(["busctl", "get-property", *_LOGIND, "KillUserProcesses"], 30)
    return answer.output.strip() == "b true"
