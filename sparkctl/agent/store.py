"""One install's state folder."""

import fcntl
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal, get_args

from . import durable, wire
from .errors import AgentError, Busy
from .hashing import digest
from .settings import Launch
from .state import Pending, State, parse

Phase = Literal["staged", "stopping", "swapped", "prepared", "undoing"]
LOCK_PATIENCE = 600


def state_folder(launch: Launch, key: str) -> Path:
    """One for each install, named so that a person can tell which."""
    words = re.findall(r"[A-Za-z0-9]+", re.sub(r"/lib/python.*", "", key))
    name = "-".join([*words[-2:], digest(os.fsencode(key))[:8]])
    try:
        return Path(launch.state_dir).expanduser().absolute() / name[-60:]
    except RuntimeError:
        raise AgentError(f"sparkctl_state_dir, {launch.state_dir}, is in no known home") from None


@contextmanager
def locked(path: Path, patience: float) -> Iterator[None]:
    deadline = time.monotonic() + patience
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o600)
    try:
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise Busy(f"another process has held {path} for {patience:g} s") from None
                time.sleep(0.02)
        yield
    finally:
        os.close(descriptor)


class Store:
    """Reading needs no lock and creates nothing; every write is made under `lock`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._state = folder / "state.json"
        self._undone = folder / "undone.json"
        self._blobs = folder / "blobs"

    def create(self) -> None:
        durable.make_folder(self._blobs)
        self.check_private()

    def check_private(self) -> None:
        """Whoever can write here can run code as us, and as the server."""
        if not self.folder.exists():
            return
        own, above = self.folder.stat(), self.folder.parent.stat()
        if own.st_uid != os.geteuid():
            raise AgentError(
                f"{self.folder} belongs to another user (uid {own.st_uid}); "
                "connect as that user, or set sparkctl_state_dir"
            )
        if own.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise AgentError(f"others can write to {self.folder}; check it, then `chmod 700` it")
        if above.st_mode & stat.S_IWOTH and not above.st_mode & stat.S_ISVTX:
            raise AgentError(f"anyone can write to {self.folder.parent}; `chmod o-w` it")

    @contextmanager
    def lock(self, patience: float = LOCK_PATIENCE) -> Iterator[None]:
        with locked(self.folder / "lock", patience):
            yield

    def load(self) -> State:
        try:
            return parse(self._state.read_bytes(), str(self._state))
        except FileNotFoundError:
            return State()

    def save(self, state: State) -> None:
        durable.write(self._state, wire.dumps(state))

    def begin(self, state: State, pending: Pending) -> None:
        """Write PENDING, and now also all that leaving it takes: an undo needs no disk space."""
        durable.create(self._undone, wire.dumps(replace(state, sequence=state.sequence + 2)))
        for phase in get_args(Phase):
            self._marker(phase).unlink(missing_ok=True)
        durable.create(self._marker("staged"), b"")
        durable.sync(self.folder)
        self.save(replace(state, sequence=state.sequence + 1, pending=pending))

    def abandon(self, state: State) -> None:
        """Leave PENDING without a commit."""
        try:
            durable.rename(self._undone, self._state)
        except FileNotFoundError:
            self.save(replace(state, sequence=state.sequence + 1, pending=None))

    def phase(self) -> Phase:
        """How far the pending change has come. It is a file's name, so a rename moves it on."""
        names = os.listdir(self.folder)
        phases: tuple[Phase, ...] = get_args(Phase)
        return next((phase for phase in phases if self._marker(phase).name in names), "undoing")

    def enter(self, phase: Phase) -> None:
        if (current := self.phase()) != phase:
            durable.rename(self._marker(current), self._marker(phase))

    def _marker(self, phase: str) -> Path:
        return self.folder / f"phase.{phase}"

    def put(self, data: bytes) -> str:
        return self.put_all([data])[0]

    def put_all(self, contents: Iterable[bytes]) -> list[str]:
        blobs = {self._blobs / digest(data): data for data in contents}
        for path, data in blobs.items():
            if not path.exists() or path.read_bytes() != data:
                durable.replace(path, data)
        durable.sync(self._blobs)
        return [path.name for path in blobs]

    def blob(self, name: str) -> bytes:
        path = self._blobs / Path(name).name
        cure = "put back a copy of it, or reinstall vLLM and roll out again"
        try:
            data = path.read_bytes()
        except FileNotFoundError:
            raise AgentError(f"the stored copy {path} is missing; {cure}") from None
        if digest(data) != name:
            raise AgentError(f"the stored copy {path} is damaged; {cure}")
        return data

    def prune(self, state: State) -> None:
        self._undone.unlink(missing_ok=True)
        needed = state.blobs()
        for path in self._blobs.iterdir():
            if path.name not in needed:
                path.unlink()
