"""Makes the changes of a new layer, from inside a container.

The image's interpreter runs this file on its own, so it imports nothing from the agent.
"""

from __future__ import annotations

import binascii
import contextlib
import glob
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from typing import Any

ANSWER = "sparkctl built: "
WHEELS = "/run/sparkctl-wheels"
_SCRATCH = "/dev/shm"  # no part of the layer


def patch(root: str, files: dict[str, str | None]) -> None:
    """Each file's content in base64, or None to delete it."""
    usual = os.stat(os.path.join(root, "vllm"))
    for name, content in files.items():
        path = os.path.join(root, name)
        folder, stem = os.path.dirname(path), os.path.splitext(os.path.basename(path))[0]
        old = os.stat(path) if os.path.exists(path) else None
        bytecode = glob.glob(f"{glob.escape(f'{folder}/__pycache__/{stem}')}.*.pyc")
        for stale in filter(os.path.lexists, [path, *bytecode]):
            os.unlink(stale)  # A write would go through a link, to another file.
        if content is None:
            # Python would import an empty folder as a package.
            for emptied in (f"{folder}/__pycache__", folder):
                with contextlib.suppress(OSError):
                    os.removedirs(emptied)
            continue
        os.makedirs(folder, exist_ok=True)
        with open(path, "wb") as file:
            file.write(binascii.a2b_base64(content))
        os.chown(path, (old or usual).st_uid, (old or usual).st_gid)
        os.chmod(path, old.st_mode if old else 0o644)


def install(
    requirements: list[str], versions: dict[str, str], env: dict[str, str]
) -> dict[str, list[str]]:
    """The version and the commit of each package that it added or replaced."""
    before = _installed()
    pins = [f"{name}=={version}" for name, version in versions.items()]
    files = [f"--requirement={_written('requirements', requirements)}"]
    files += [f"--constraint={_written('constraints', pins)}"] if pins else []
    env = {**os.environ, "PIP_BREAK_SYSTEM_PACKAGES": "1", "UV_BREAK_SYSTEM_PACKAGES": "1", **env}
    if subprocess.call([*_installer(env), *files], env=env, stdin=subprocess.DEVNULL):
        sys.exit(1)
    after = _installed()
    return {name: after[name][:2] for name in sorted(after) if after[name] != before.get(name)}


def _installer(env: dict[str, str]) -> list[str]:
    has_pip = importlib.util.find_spec("pip")
    # uv reads none of pip's settings, such as the index.
    wants_pip = has_pip and ("PIP_INDEX_URL" in env or "PIP_EXTRA_INDEX_URL" in env)
    if (uv := shutil.which("uv")) and not wants_pip:
        return [uv, "pip", "install", "--no-cache", "--compile-bytecode", "-p", sys.executable]
    if not has_pip:
        sys.exit(f"the image has neither uv nor pip for {sys.executable}")
    return [sys.executable, "-m", "pip", "install", "--no-cache-dir", "--disable-pip-version-check"]


def _installed() -> dict[str, list[str]]:
    from importlib import metadata  # slow to import, and patches don't need it

    importlib.invalidate_caches()
    found: dict[str, list[str]] = {}
    for package in metadata.distributions():
        origin = package.read_text("direct_url.json") or "{}"
        commit = json.loads(origin).get("vcs_info", {}).get("commit_id", "")
        name = re.sub(r"[-_.]+", "-", package.metadata["Name"] or "").lower()
        found.setdefault(name, [package.version, commit, origin])
    return found


def _written(name: str, lines: list[str]) -> str:
    path = f"{_SCRATCH}/{name}.txt"
    with open(path, "w", encoding="utf-8") as file:
        file.write("\n".join(lines))
    return path


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if entry]
    request = json.loads(sys.stdin.readline())
    operations: dict[str, Any] = {"patch": patch, "install": install}
    print(f"\n{ANSWER}{json.dumps(operations[request.pop('op')](**request))}")
