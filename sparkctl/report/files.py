"""Writes files that other programs may read at any moment, so they appear whole or not at all."""

import os
import secrets
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sparkctl.agent import durable
from sparkctl.errors import BadInput, Refused

DRAFTS = ".sparkctl-*.draft"


def write_whole(path: Path, data: bytes, mode: int) -> None:
    draft = _draft_beside(path)
    try:
        durable.create(draft, data, mode)
        os.replace(draft, path)
    finally:
        with suppress(OSError):
            draft.unlink()


def _draft_beside(path: Path) -> Path:
    return path.with_name(DRAFTS.replace("*", secrets.token_hex(6)))


@dataclass(frozen=True)
class Kind:
    option: str
    suffixes: tuple[str, ...]
    opening: bytes
    """How a file of this kind that sparkctl wrote begins."""
    public: bool = False
    """Another user has to read it. Any other file is private, since it quotes the server's log."""


PAGE = Kind("--report", (".html", ".htm"), b"<!doctype html>")
TEXTFILE = Kind("--textfile", (".prom",), b"# HELP sparkctl_", public=True)


class Destination:
    """A file that the user asked for. It is tried at once, since the run may take an hour."""

    def __init__(self, path: Path, kind: Kind) -> None:
        self._label = f"{kind.option} {path}"
        self._kind = kind
        try:
            self._mode = self._mode_for(path)
            self._path = Path(os.path.realpath(path))
            trial = _draft_beside(self._path)
            trial.touch(exist_ok=False)
            trial.unlink()
        except FileNotFoundError:
            raise BadInput(f"{self._label}: its folder does not exist") from None
        except OSError as error:
            raise BadInput(self._complaint(error)) from None

    def write(self, text: str) -> None:
        try:
            write_whole(self._path, text.encode(errors="backslashreplace"), self._mode)
        except OSError as error:
            raise Refused(self._complaint(error)) from None

    def _mode_for(self, path: Path) -> int:
        try:
            found = path.stat()
        except FileNotFoundError:
            return 0o644 if self._kind.public else 0o600
        if not stat.S_ISREG(found.st_mode):
            raise BadInput(f"{self._label}: not a regular file")
        with path.open("r+b") as file:
            is_ours = file.read(len(self._kind.opening)) in (b"", self._kind.opening)
        if not is_ours and path.suffix.lower() not in self._kind.suffixes:
            endings = self._kind.suffixes
            raise BadInput(
                f"{self._label}: that would overwrite a file that sparkctl did not write",
                f"Give a name that ends in {endings[0]}." if endings else "Give another name.",
            )
        return stat.S_IMODE(found.st_mode) & (0o777 if self._kind.public else 0o770)

    def _complaint(self, error: OSError) -> str:
        return f"{self._label}: can't be written: {error.strerror}"
