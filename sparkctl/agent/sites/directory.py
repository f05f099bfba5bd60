"""A site-packages folder on the host's own file system."""

import ast
import os
import re
import stat
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from .. import durable, inspector, procfs
from ..errors import AgentError
from ..hashing import digest, digest_or_none
from ..messages import FileChange
from .base import MARKER, WORK_FOLDER, Site, Swap, parse_answer, result_of

INSPECTOR_TIMEOUT = 120


class DirectorySite(Site):
    """Files are only ever renamed into place: uv links them to its cache and to other venvs."""

    def __init__(self, python: str, located: Mapping[str, Any] | None = None) -> None:
        self.python = python
        self.located = located or self._run_inspector({"op": "locate"})
        self.root = Path(self.located["root"])
        self._staging = self.root / WORK_FOLDER / "staging"
        self._marker = self.root / MARKER
        with suppress(OSError):
            self.inode = f"{procfs.boot_id()} {self.root.stat().st_dev} {self.root.stat().st_ino}"

    @cached_property
    def key(self) -> str:
        return str(self.root)

    def ask(self, request: Mapping[str, Any]) -> Any:
        # These only read files, which saves starting an interpreter.
        if request["op"] == "install":
            return result_of(inspector.answer({**request, **self.located}))
        if request["op"] in ("recorded", "search", "edits"):
            return result_of(inspector.answer({**request, "root": str(self.root)}))
        return self._run_inspector(request)

    def _run_inspector(self, request: Mapping[str, Any]) -> Any:
        try:
            done = subprocess.run(
                [os.path.expanduser(self.python), "-"],
                input=inspector.program(request).encode(),
                capture_output=True,
                timeout=INSPECTOR_TIMEOUT,
            )
        except OSError as error:
            raise AgentError(f"can't run vllm_python, {self.python}: {error.strerror}") from None
        except subprocess.TimeoutExpired:
            raise AgentError(f"{self.python} gave no answer in {INSPECTOR_TIMEOUT} s") from None
        if done.returncode:
            raise AgentError(f"{self.python} failed: {done.stderr.decode(errors='replace')[-800:]}")
        return parse_answer(done.stdout.decode(errors="replace"), ast.literal_eval)

    def read(self, paths: Sequence[str]) -> dict[str, bytes | None]:
        return {path: _read(self._resolve(path)) for path in paths}

    def changed_at(self, paths: Sequence[str]) -> float | None:
        targets = filter(Path.exists, map(self._resolve, paths))
        return max((target.stat().st_mtime for target in targets), default=None)

    def edits_since(self, time: float) -> dict[str, str]:
        return dict(self.ask({"op": "edits", "since": time}))

    def modes(self, paths: Sequence[str]) -> dict[str, int]:
        targets = {path: self._resolve(path) for path in paths}
        return {path: _mode(target) for path, target in targets.items() if target.exists()}

    def links(self, paths: Sequence[str]) -> dict[str, str]:
        targets = {path: self._resolve(path) for path in paths}
        return {path: os.readlink(each) for path, each in targets.items() if each.is_symlink()}

    def missing_folders(self, paths: Sequence[str]) -> set[str]:
        folders = {str(folder) for path in paths for folder in PurePosixPath(path).parents}
        return {folder for folder in folders if not (self.root / folder).is_dir()}

    def check(self, paths: Sequence[str]) -> None:
        mounts = {mount for mount in _mount_points() if mount.startswith(f"{self.root}/")}
        for path in paths:
            self._check_replaceable(path, mounts)

    def stage(self, swap: Swap, blob: Callable[[str], bytes]) -> None:
        self.discard()
        if not swap.moves:
            return
        self.check([move.path for move in swap.moves])
        durable.make_folder(self._staging.parent, 0o755)
        durable.make_folder(self._staging)
        for move in swap.moves:
            if move.new and not self._stage_link(move):
                self._stage_copy(move, "new", blob(move.new))
            if move.old:
                self._stage_original(move, blob)
        durable.sync(self._staging)

    def apply(self, swap: Swap) -> None:
        now = self.hashes([move.path for move in swap.moves])
        for move in swap.moves:
            if now[move.path] not in (move.old, move.new):
                raise AgentError(f"{move.path} was changed by someone else during the rollout")
        for move in swap.moves:
            if now[move.path] != move.new:
                self._put(move.path, self._staged(move, "new") if move.new else None)
        self._settle(swap)

    def restore(self, swap: Swap, blob: Callable[[str], bytes]) -> list[str]:
        now = self.hashes([move.path for move in swap.moves])
        for move in swap.moves:
            if now[move.path] == move.new:
                self._put(move.path, self._original(move, blob))
        self._settle(swap)
        return [move.path for move in swap.moves if now[move.path] not in (move.old, move.new)]

    def discard(self) -> None:
        with suppress(FileNotFoundError):
            for staged in self._staging.iterdir():
                staged.unlink()
            self._staging.rmdir()
        with suppress(OSError):  # the marker and `patchset apply`'s state are there too
            self._staging.parent.rmdir()

    def _read_marker(self) -> bytes | None:
        return _read(self._marker)

    def _write_marker(self, content: bytes | None) -> None:
        if content is None:
            self._marker.unlink()
            self.discard()
        else:
            durable.make_folder(self._marker.parent, 0o755)
            durable.write(self._marker, content, 0o644)

    def _resolve(self, path: str) -> Path:
        return _inside(self.root, path)

    def _check_replaceable(self, path: str, mounts: set[str]) -> None:
        target = self._resolve(path)
        folder = _nearest_folder(target).resolve()
        if not folder.is_relative_to(self.root):
            raise AgentError(f"{path} is behind a link that leaves {self.root}")
        for needed in (self.root, folder):
            if not os.access(needed, os.W_OK | os.X_OK):
                raise AgentError(f"can't write to {needed}; connect as its owner or use become")
        mounted = str(target) in mounts or any(map(folder.is_relative_to, mounts))
        if mounted or folder.stat().st_dev != self.root.stat().st_dev:
            raise AgentError(f"{path} is on another mount than {self.root}, so can't be swapped")

    def _staged(self, move: FileChange, side: str) -> Path:
        return self._staging / f"{digest(os.fsencode(move.path))[:32]}.{side}"

    def _stage_copy(self, move: FileChange, side: str, data: bytes) -> None:
        target = self._resolve(move.path)
        if target.exists():
            like, mode = target, _mode(target) & (move.mode or 0o7777)
        else:
            like = _nearest_folder(target)
            mode = move.mode or _mode(like) & 0o664
        durable.create(self._staged(move, side), data, mode, _owner(like))

    def _stage_link(self, move: FileChange) -> bool:
        """A pristine symlink comes back as one, if it still leads to the same bytes."""
        with suppress(OSError):
            folder = self._resolve(move.path).parent
            if move.link and digest((folder / move.link).read_bytes()) == move.new:
                os.symlink(move.link, self._staged(move, "new"))
                return True
        return False

    def _stage_original(self, move: FileChange, blob: Callable[[str], bytes]) -> None:
        """A second name for the file itself keeps all of it: owner, times, links."""
        assert move.old
        try:
            os.link(self._resolve(move.path), self._staged(move, "old"), follow_symlinks=False)
        except OSError:
            self._stage_copy(move, "old", blob(move.old))

    def _original(self, move: FileChange, blob: Callable[[str], bytes]) -> Path | None:
        if move.old is None:
            return None
        staged = self._staged(move, "old")
        if not staged.is_symlink() and digest_or_none(_read(staged)) != move.old:
            durable.make_folder(self._staging)
            self._stage_copy(move, "old", blob(move.old))
        return staged

    def _put(self, path: str, staged: Path | None) -> None:
        target = self._resolve(path)
        if staged is None:
            target.unlink()
            return
        above = _nearest_folder(target)
        durable.make_folder(target.parent, _mode(above), _owner(above))
        os.replace(staged, target)

    def _settle(self, swap: Swap) -> None:
        """Purge bytecode, drop folders left empty, and put it all on the disk."""
        folders = set()
        for target in (self._resolve(move.path) for move in swap.moves):
            # A server that runs as another user owns its bytecode. That has to stay, and Python
            # passes it over, since a whole start lies between the two sources' times.
            with suppress(PermissionError):
                for compiled in _bytecode(target):
                    compiled.unlink()
                    folders.add(compiled.parent)
                if not target.exists():
                    self._drop_empty_folders(target, swap.folders)
            folders.add(_nearest_folder(target))
        for folder in filter(Path.is_dir, folders):
            durable.sync(folder)

    def _drop_empty_folders(self, target: Path, made: Sequence[str]) -> None:
        """Python would import an empty folder as a package."""
        above = [folder for folder in target.parents if folder in map(self._resolve, made)]
        for folder in (target.parent / "__pycache__", *above):
            if folder.is_dir() and not folder.is_symlink() and not os.listdir(folder):
                folder.rmdir()


@lru_cache(maxsize=1024)
def _inside(root: Path, path: str) -> Path:
    parts = PurePosixPath(path).parts
    if not parts or parts[0] in ("/", WORK_FOLDER) or ".." in parts or "\0" in path:
        raise AgentError(f"{path!r} is not a path inside site-packages")
    return root.joinpath(*parts)


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None


def _bytecode(source: Path) -> list[Path]:
    """Python trusts bytecode whose source has the same size and the same second of mtime."""
    cache = source.parent / "__pycache__"
    if source.suffix != ".py" or not cache.is_dir():
        return []
    return [cache / name for name in os.listdir(cache) if name.startswith(f"{source.stem}.")]


def _mount_points() -> set[str]:
    """Device numbers don't tell: a bind mount may share one, and an overlay's files may not."""
    table = os.fsdecode(_read(Path("/proc/self/mountinfo")) or b"")
    escaped = [line.split(" ")[4] for line in table.split("\n") if line]
    return {re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), each) for each in escaped}


def _nearest_folder(path: Path) -> Path:
    return next(filter(Path.is_dir, path.parents))


def _mode(path: Path) -> int:
    return stat.S_IMODE(path.stat().st_mode)


def _owner(path: Path) -> durable.Owner:
    facts = path.stat()
    return facts.st_uid, facts.st_gid
