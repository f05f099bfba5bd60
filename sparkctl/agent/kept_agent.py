"""Keeps a copy of the agent in a state folder, for a role that must run with no controller."""

import os
import shlex
import sys
from pathlib import Path

from . import durable, loader, wire
from .hashing import digest


def install(
    folder: Path, role: str, bundle: bytes, orders: object, log: Path | None = None
) -> Path:
    """Returns the script that runs it, which has the role's name and checks the copy's hash."""
    name = digest(bundle)
    copy, script = folder / f"agent-{name[:16]}.{role}", folder / role
    line = f"{shlex.join(loader.command(sys.executable, role, name))} < {shlex.quote(str(copy))}"
    if log:
        line += f" >> {shlex.quote(str(log))} 2>&1"
    wanted = (
        (copy, loader.frame(bundle) + wire.dumps(orders), 0o600),
        (script, os.fsencode(f"#!/bin/sh\nexec {line}\n"), 0o700),
    )
    for path, data, mode in wanted:
        if not path.exists() or path.read_bytes() != data:
            durable.write(path, data, mode)
    for older in set(_copies(folder, role)) - {copy}:
        older.unlink()
    return script


def remove(folder: Path, role: str) -> None:
    for path in (folder / role, *_copies(folder, role)):
        durable.remove(path)


def is_current() -> bool:
    """Whether the copy that this process came from, on its stdin, is still on the disk."""
    return os.fstat(sys.stdin.fileno()).st_nlink > 0


def _copies(folder: Path, role: str) -> list[Path]:
    return [path for path in folder.glob("agent-*") if path.suffix in ("", f".{role}")]
