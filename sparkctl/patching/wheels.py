"""The sources of official vLLM wheels, fetched once and kept."""

import functools
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from packaging.version import InvalidVersion, Version

from sparkctl.agent.redaction import redact
from sparkctl.cache import cache_dir
from sparkctl.errors import BadInput, Refused

# Compiled code and its headers are nine tenths of a wheel, and no edit is made to them.
_LEFT_OUT = (".so", ".h", ".hpp")
_LARGEST_KEPT = 1 << 20
# vLLM ships only for Linux, and its glibc floor differs from one release to the next.
_PLATFORMS = [
    f"{flavour}_{machine}"
    for machine in ("x86_64", "aarch64")
    for flavour in (*(f"manylinux_2_{glibc}" for glibc in range(17, 45)), "manylinux2014")
]
_ANY_LINUX_WHEEL = [
    *("--no-input", "--only-binary=:all:", "--ignore-requires-python"),
    *("--python-version=3.12", "--implementation=cp"),
    *(f"--platform={platform}" for platform in _PLATFORMS),
]


def wheel_version(version: str) -> str:
    """The version as wheels spell it: v0.29 is 0.29.0, and `latest` is the index's newest."""
    if version == "latest":
        return _newest_version()
    try:
        parsed = Version(version)
    except InvalidVersion:
        raise BadInput(f"{version!r} is not a version of vLLM", "Write it like 0.29.0.") from None
    padding = ".0" * (3 - len(parsed.release))
    return str(parsed).replace(parsed.base_version, parsed.base_version + padding, 1)


def is_fetched(version: str) -> bool:
    return _place(version).is_dir()


def wheel_tree(version: str) -> Path:
    """A site-packages folder with that release's sources and dist-info. Don't change it."""
    tree = _place(version)
    if tree.is_dir():
        return tree
    try:
        tree.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".fetching-", dir=tree.parent) as name:
            scratch = Path(name)
            _unpack(_download(tree.name, scratch), scratch / "tree")
            (scratch / "tree").rename(tree)
    except (OSError, zipfile.BadZipFile) as error:
        if not tree.is_dir():  # Or else another process got there first.
            raise Refused(f"vLLM {version} can't be unpacked into {tree}: {error}") from None
    return tree


@functools.cache
def _newest_version() -> str:
    command = [sys.executable, "-m", "pip", "index", "versions", "vllm", *_ANY_LINUX_WHEEL]
    pip = subprocess.run(command, capture_output=True, text=True, errors="replace")
    newest = re.match(r"vllm \((\S+)\)", pip.stdout)
    if newest is None:
        raise Refused("pip could not list the releases of vLLM", _last_words(pip.stderr))
    return wheel_version(newest[1])


def _place(version: str) -> Path:
    return cache_dir() / "wheels" / wheel_version(version)


def _download(version: str, folder: Path) -> Path:
    """pip knows the user's index, proxy, certificates and credentials."""
    command = [sys.executable, "-m", "pip", "download", f"vllm=={version}", "--dest", str(folder)]
    command += ["--quiet", "--no-deps", "--no-cache-dir", *_ANY_LINUX_WHEEL]
    pip = subprocess.run(command, capture_output=True, text=True, errors="replace")
    wheel = next(folder.glob("*.whl"), None)
    if pip.returncode or wheel is None:
        raise Refused(f"pip could not fetch vLLM {version}", _last_words(pip.stderr))
    return wheel


def _last_words(stderr: str) -> str:
    said = [line for line in stderr.splitlines() if line and not line.startswith("[notice]")]
    return redact("\n".join(said[-4:]))


def _unpack(wheel: Path, tree: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tree, [each for each in archive.infolist() if _is_source(each)])


def _is_source(member: zipfile.ZipInfo) -> bool:
    name = member.filename
    if name.endswith(".py") or ".dist-info/" in name:
        return True
    return member.file_size <= _LARGEST_KEPT and not name.endswith(_LEFT_OUT)
