"""Looks at a running server from its own interpreter, in its container if it has one.

This file is run as a program, so it imports nothing from the agent.
"""

import base64
import csv
import glob
import hashlib
import importlib.util
import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

_LARGEST_FILE = 4 << 20


def look(pid: int, words: Sequence[str], paths: Sequence[str] | None) -> dict[str, Any]:
    """`words` may name files. `paths` are all that has changed, if Docker knows that."""
    spec = importlib.util.find_spec("vllm")
    root = Path(spec.origin).resolve().parents[1] if spec and spec.origin else Path("/nonexistent")
    cwd = Path(os.readlink(f"/proc/{pid}/cwd"))
    entries = Path(f"/proc/{pid}/environ").read_bytes().decode(errors="replace").split("\0")
    wanted = (word for word in words if not os.path.isabs(word) or word.endswith((".yaml", ".yml")))
    found = [word for word in wanted if os.path.exists(cwd / word)]
    edits = dict(_by_record(root) if paths is None else _listed(root, paths))
    versions = (path.stem.partition("-")[2] for path in root.glob("vllm*.dist-info"))
    env = dict(entry.split("=", 1) for entry in entries if "=" in entry)
    searched = [cwd / each for each in env.get("PYTHONPATH", "").split(":") if each]
    searched = [cwd] * ("-m" in words) + searched
    first = next((it.resolve() for it in searched if (it / "vllm/__init__.py").is_file()), root)
    if first != root:
        sys.exit(f"it imports vLLM from {first}, and sparkctl changes only an installed one")
    return {
        "root": str(root),
        "version": next(versions, None),
        "cwd": str(cwd),
        "env": env,
        "named": {word: _encoded(_read(cwd / word)) for word in found},
        "edits": edits,
        "changed_at": {it: (root / it).stat().st_mtime for it in edits if (root / it).exists()},
    }


def _by_record(root: Path) -> Iterator[tuple[str, dict[str, str | None]]]:
    """The Python files of vLLM that are not as its wheel installed them."""
    recorded = {}
    for record in root.glob("vllm*.dist-info/RECORD"):
        for path, digest, *_ in filter(None, csv.reader(record.read_text("utf-8").splitlines())):
            if path.startswith("vllm/") and path.endswith(".py") and digest.startswith("sha256="):
                recorded[path] = base64.urlsafe_b64decode(digest[7:] + "==").hex()
    present = {str(path.relative_to(root)) for path in root.glob("vllm/**/*.py")}
    for path in sorted(present | recorded.keys()) if recorded else ():
        content, wanted = _read(root / path), recorded.get(path)
        if _digest(content) != wanted and (content is not None or path not in present):
            # `patch -b`, `sed -i.bak` and editors leave the original beside the file.
            backups = map(_read, map(Path, glob.glob(glob.escape(str(root / path)) + "?*")))
            original = next((it for it in backups if wanted and _digest(it) == wanted), None)
            yield path, {"new": _encoded(content), "recorded": wanted, "old": _encoded(original)}


def _listed(root: Path, paths: Sequence[str]) -> Iterator[tuple[str, dict[str, str | None]]]:
    for path in map(Path, paths):
        if path.is_relative_to(root / "vllm") and path.suffix == ".py":
            yield str(path.relative_to(root)), {"new": _encoded(_read(path))}


def _read(path: Path) -> bytes | None:
    try:
        return (
            path.read_bytes() if path.is_file() and path.stat().st_size <= _LARGEST_FILE else None
        )
    except OSError:
        return None


def _digest(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()


def _encoded(content: bytes | None) -> str | None:
    return None if content is None else base64.b64encode(content).decode()


if __name__ == "__main__":
    sys.path[:] = filter(None, sys.path)  # a checkout in the working folder is not the install
    print("\n" + json.dumps(look(**json.load(sys.stdin))))
