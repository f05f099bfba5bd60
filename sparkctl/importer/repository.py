"""Tells the parts of a source repository that no wheel installs."""

from pathlib import PurePosixPath

_SUFFIXES = {"", ".cfg", ".in", ".ini", ".md", ".rst", ".sh", ".toml", ".txt", ".yaml", ".yml"}
_FOLDERS = {
    *("benchmarks", "cmake", "csrc", "docker", "docs", "examples"),
    *("requirements", "rust", "scripts", "test", "tests", "tools"),
}


def is_repository_only(path: str) -> bool:
    top, slash, _ = path.partition("/")
    if top.startswith("."):
        return True
    if slash:
        return top in _FOLDERS
    return top == "setup.py" or PurePosixPath(top).suffix in _SUFFIXES
