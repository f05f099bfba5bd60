"""The mod folder that a launcher uses, changed while it may be mounted, copied or run.

The folder itself never moves, so a bind mount stays good. Contents are named by their hashes,
and each step of a change is one rename of a manifest:

    stage      staged.json, and previous.json for the way back
    offer      staged.json -> pending.json, which run.sh applies while lease.json runs
    commit     pending.json -> release.json
    withdraw   previous.json -> release.json
"""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from .. import durable
from ..errors import AgentError
from ..hashing import digest, digest_or_none
from ..lease import Lease
from ..messages import FileChange
from . import apply
from .apply import LEASE, PENDING, RELEASE
from .contents import Options, encode, manifest, mode_of, runner

STAGED, PREVIOUS = "staged.json", "previous.json"
_LEASE_BYTES = 256


class LiveFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._contents = path / "files"

    def release(self) -> apply.Document | None:
        """The manifest that the next start applies."""
        return self._manifest(PENDING) or self._manifest(RELEASE)

    def read(self, paths: Sequence[str], image: str) -> dict[str, bytes | None]:
        """Those of the paths that the release changes, if it was planned against this image."""
        release = self.release()
        files = release["files"] if release and release.get("image") == image else {}
        hashes = {path: files[path]["new"] for path in paths if path in files}
        contents = {path: new and apply.read(self._contents / new) for path, new in hashes.items()}
        # A release with a damaged file is not applied at all.
        return contents if all(digest_or_none(contents[p]) == hashes[p] for p in hashes) else {}

    def check(self) -> None:
        """Refuse a folder that is there, and not ours to write."""
        if not self.path.exists() or (self.path / RELEASE).exists():
            return
        if not os.access(self.path, os.W_OK):
            raise AgentError(
                f"can't write to {self.path}. Docker makes such a folder when it mounts one that "
                "doesn't exist yet: remove it, and run this again"
            )
        script = apply.read(self.path / "apply.py") or b""
        strange = [name for name in os.listdir(self.path) if not name.endswith(".draft")]
        if strange and b"Written by sparkctl" not in script:
            raise AgentError(f"{self.path} holds other files; set mod_dir to a folder of its own")

    def stage(
        self,
        release: str,
        files: Sequence[FileChange],
        image: str,
        blob: Callable[[str], bytes],
        **origin: str,
    ) -> None:
        """Into a folder that has been settled."""
        for content in (blob(move.new) for move in files if move.new):
            self._put(f"files/{digest(content)}", content)
        self._put(PREVIOUS, (self.path / RELEASE).read_bytes())
        self._put(STAGED, manifest(release, files, image=image, **origin))

    def offer(self) -> None:
        if not (self.path / PENDING).exists():
            durable.rename(self.path / STAGED, self.path / PENDING)

    def renew(self, lease: Lease, travels: bool) -> None:
        """`travels` says that a launcher may copy the folder to other machines."""
        if not (self.path / PENDING).exists():
            return
        terms: apply.Document = {"boot_id": lease.boot_id, "deadline": lease.deadline}
        if travels:
            terms["travels"] = {"renewed_at": time.time(), "seconds": lease.seconds_left()}
        # A file that vanishes or changes its size would break a copy that is under way.
        beside = os.access(self.path.parent, os.W_OK) and not os.path.ismount(self.path)
        draft = (self.path.parent if beside else self.path) / f".{time.monotonic_ns()}.draft"
        try:
            durable.create(draft, encode(terms).ljust(_LEASE_BYTES), 0o644)
            durable.rename(draft, self.path / LEASE)
        finally:
            draft.unlink(missing_ok=True)

    def commit(self) -> None:
        for name in (PENDING, STAGED):
            with suppress(FileNotFoundError):
                durable.rename(self.path / name, self.path / RELEASE)

    def withdraw(self) -> None:
        """Needs no disk space. It also clears up, since a launcher is about to copy the folder."""
        with suppress(FileNotFoundError):
            durable.rename(self.path / PREVIOUS, self.path / RELEASE)
        self._clear()

    def settle(self, options: Options) -> None:
        """Leave a folder that works and has only the committed release; at first, the stock one."""
        self.check()
        durable.make_folder(self.path, 0o755)
        if self._manifest(RELEASE) is None:
            self._put(RELEASE, manifest("stock", ()))
        durable.make_folder(self._contents, 0o755)
        self._clear()
        for name, content in runner(options).items():
            self._put(name, content)

    def _clear(self) -> None:
        for name in (PENDING, STAGED, PREVIOUS, LEASE):
            durable.remove(self.path / name)
        release = self._manifest(RELEASE)
        needed = {file["new"] for file in release["files"].values()} if release else set()
        for content in list(self._contents.glob("*")):
            if content.name not in needed:
                durable.remove(content)

    def _manifest(self, name: str) -> apply.Document | None:
        try:
            release = apply.load(self.path / name)
        except (FileNotFoundError, NotADirectoryError, apply.Failure):
            return None
        return release if isinstance(release.get("files"), dict) else None

    def _put(self, name: str, content: bytes) -> None:
        if apply.read(self.path / name) != content:
            durable.write(self.path / name, content, mode_of(name))
