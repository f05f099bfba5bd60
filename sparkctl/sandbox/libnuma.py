"""The one system library that vLLM's CPU kernels need and a small Linux lacks."""

import ctypes
import shutil
from pathlib import Path

from sparkctl.errors import Refused
from sparkctl.sandbox.cached import cached_folder
from sparkctl.sandbox.steps import Progress, run_step

_NAME = "libnuma.so.1"
_HINT = "Install it: `apt install libnuma1`, or `dnf install numactl-libs`."


def library_env(progress: Progress) -> dict[str, str]:
    """The variables under which a server finds libnuma."""
    try:
        ctypes.CDLL(_NAME)
    except OSError:
        folder = cached_folder("libnuma", lambda folder: _unpack(folder, progress), progress)
        return {"LD_LIBRARY_PATH": str(next(folder.rglob(_NAME)).parent)}
    return {}


def _unpack(folder: Path, progress: Progress) -> None:
    """Take the distribution's own package, with package lists of our own, so without root."""
    if not shutil.which("apt-get"):
        raise Refused(f"vLLM's CPU kernels need {_NAME}, which is not installed", _HINT)
    lists = folder / "lists"
    (lists / "partial").mkdir(parents=True)
    apt = ["apt-get", f"-oDir::State::Lists={lists}", f"-oDir::Cache={lists}"]
    run_step("Looking up libnuma", [*apt, "update"], progress, hint=_HINT)
    run_step("Fetching libnuma", [*apt, "download", "libnuma1"], progress, hint=_HINT, cwd=folder)
    unpack = ["dpkg-deb", "-x", str(next(folder.glob("*.deb"))), str(folder)]
    run_step("Unpacking libnuma", unpack, progress, hint=_HINT)
    shutil.rmtree(lists)
