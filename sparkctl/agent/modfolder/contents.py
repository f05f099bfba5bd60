"""The bytes of a mod folder's files."""

import inspect
import json
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from ..errors import AgentError
from ..messages import FileChange
from . import apply

NewFile = tuple[str | None, bytes | None]
"""A file's pristine hash and its new bytes. None stands for no file."""

RUN_SH = """\
#!/bin/sh
# Written by sparkctl. Applies one release to vLLM's files, all or nothing.
# Run it before any other mod. Arguments, if any, are the command to run afterwards.
set -e
{python} "$(dirname -- "$0")/apply.py"
[ "$#" -eq 0 ] || exec "$@"
"""


@dataclass(frozen=True)
class Options:
    python: str = "python3"
    """The interpreter that serves, as the container names it."""
    on_mismatch: Literal["fail", "stock"] = "fail"
    shared_files: tuple[str, ...] = ()
    """Files of the release that later mods edit too."""
    is_live: bool = False
    """Rollouts change the folder, and look for its journal. Otherwise it is an export."""
    image_journal: str | None = None
    """The hash of a journal that `docker commit` left in the image. Its files count as pristine."""


def write_mod_folder(
    folder: Path, release: str, files: Mapping[str, NewFile], options: Options
) -> None:
    """Write a folder that nothing reads yet. `LiveFolder` changes one that is in use."""
    moves = [FileChange(path, old, apply.digest(new)) for path, (old, new) in files.items()]
    contents = {f"files/{apply.digest(new)}": new for _, new in files.values() if new is not None}
    contents |= {apply.RELEASE: manifest(release, moves), **runner(options)}
    for name, content in contents.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        path.chmod(mode_of(name))


def runner(options: Options) -> dict[str, bytes]:
    """The files that are the same for every release."""
    return {
        apply.OPTIONS: encode(asdict(options)),
        "apply.py": inspect.getsource(apply).encode(),
        "run.sh": RUN_SH.format(python=shlex.quote(options.python)).encode(),
    }


def manifest(release: str, moves: Iterable[FileChange], **origin: str) -> bytes:
    files = {_inside(move.path): {"old": move.old, "new": move.new} for move in moves}
    return encode({"release": release, "files": files, **origin})


def mode_of(name: str) -> int:
    """Anyone may read, since the container's user is seldom the host's."""
    return 0o755 if name == "run.sh" else 0o644


def encode(document: Mapping[str, Any]) -> bytes:
    return json.dumps(document, indent=2, sort_keys=True).encode() + b"\n"


def _inside(path: str) -> str:
    parts = PurePosixPath(path).parts
    if not parts or path.startswith("/") or ".." in parts:
        raise AgentError(f"{path!r} is not a path inside site-packages")
    return path
