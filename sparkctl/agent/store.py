"""One server's state folder."""

import fcntl
import json
import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal, get_args
from urllib.parse import urlsplit

from . import durable, wire
from .errors import AgentError, Busy
from .hashing import digest
from .settings import Launch
from .state import FORMAT, Pending, State, from_format_1, launch_owners

Phase = Literal["staged", "stopping", "swapped", "prepared", "undoing", "restored"]
LOCK_PATIENCE = 600
_SPARE_BYTES = 128 << 10


def state_folder(launch: Launch, key: str) -> Path:
    """The folder that a new server gets, named so that a person can tell whose it is."""
    words = re.findall(r"[A-Za-z0-9]+", re.sub(r"/lib/python.*", "", key))
    name = "-".join([*words[-2:], digest(os.fsencode(key))[:8]])
    try:
        return Path(launch.state_dir).expanduser().absolute() / name[-60:]
    except RuntimeError:
        raise AgentError(f"sparkctl_state_dir, {launch.state_dir}, is in no known home") from None


def find_folder(name: str, launch: Launch, install: Callable[[], str]) -> Path:
    """A server keeps its folder when its name, its address or its install changes.

    `install` gives the key of the install that the launch patches in place, and is slow.
    """
    states = states_in(state_folder(launch, name).parent)
    latest = {folder: state.changes()[-1] for folder, state in states.items()}
    named = [folder for folder, change in latest.items() if change.host == name]
    there = [f for f, change in latest.items() if same_port(change.release.launch, launch)]
    is_users = launch.service is not None and launch.service.kind != "managed"
    if certain := [folder for folder in named if folder in there or not is_users]:
        return certain[0]
    by_install = state_folder(launch, key) if (key := install()) else None
    if by_install and by_install not in latest and (by_install / "state.json").exists():
        return by_install  # of format 1, or unreadable
    if found := named or there:
        return found[0]
    if by_install and is_users and by_install not in latest:
        return by_install  # a unit's boot gate may name it already
    own = state_folder(launch, name)
    return state_folder(launch, f"{launch.url} {name}") if own in latest else own


def states_in(state_dir: Path) -> dict[Path, State]:
    """Of this user's servers, by folder. Those of format 1 have no name, and are left out."""
    found = {}
    for path in sorted(state_dir.glob("*/state.json")):
        with suppress(AgentError, OSError):
            state = Store(path.parent).load()
            if any(change.host for change in state.changes()[-1:]):
                found[path.parent] = state
    return found


def same_port(one: Launch, other: Launch) -> bool:
    places = {urlsplit(each.url).netloc.replace("localhost", "127.0.0.1") for each in (one, other)}
    return one.listens and other.listens and len(places) == 1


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
        self.found: Callable[[], tuple[Launch, str]] = lambda: (Launch(), "")
        """The launch and the install's key, for a state that has none on record."""
        self.today = Launch()
        """The inventory's. Its timeouts and its ways to stop and watch count at once."""
        self.has_moved = False
        """The server was moved to the inventory's address by hand, so that counts at once too."""
        self._state = folder / "state.json"
        self._undone = folder / "undone.json"
        self._blobs = folder / "blobs"
        self._launches = folder / "launches"
        self._reserve = folder / "reserve"
        self._turn = folder / "turn.json"
        self._parsed: tuple[bytes, State] | None = None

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

    # The state

    def load(self) -> State:
        try:
            data = self._state.read_bytes()
        except FileNotFoundError:
            return State(launch=self.found()[0])
        parsed = self._parsed  # every step reads the file anew, and it seldom changes
        if not parsed or parsed[0] != data:
            parsed = self._parsed = data, self._parse(data)
        state = parsed[1]
        if not state.changes():
            return replace(state, launch=self.found()[0])
        if (launch := state.release.launch).service == self.today.service:
            url = self.today.url if self.has_moved else launch.url
            return state.with_launch(replace(launch, service=self.today.service, url=url))
        return state

    def save(self, state: State) -> None:
        if (data := self._encode(state)) != _read(self._state):
            durable.write(self._state, data)

    def begin(self, state: State, pending: Pending) -> None:
        """Write PENDING, and now also all that leaving it takes: an undo needs no disk space."""
        undone = replace(state, sequence=state.sequence + 2, pending=None)
        durable.replace(self._undone, self._encode(undone))
        if not state.pending:  # or it follows one that is restored, and is in that phase too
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
            if not self._marker(current).exists():
                durable.create(self._marker(current), b"")
            durable.rename(self._marker(current), self._marker(phase))

    def _marker(self, phase: str) -> Path:
        return self.folder / f"phase.{phase}"

    def _encode(self, state: State) -> bytes:
        """A launch can hold secrets, so each is in a file of its own, and the state names it."""
        document, launches = json.loads(wire.dumps(state)), []
        for owner in launch_owners(document):
            launches.append(wire.dumps(owner["launch"]))
            owner["launch"] = digest(launches[-1])
        durable.make_folder(self._launches)
        _put_all(self._launches, launches)
        return wire.dumps(document)

    def _parse(self, data: bytes) -> State:
        try:
            document = json.loads(data)
            if document["format"] > FORMAT:
                raise AgentError(
                    f"{self._state} has format {document['format']}, and this sparkctl knows "
                    f"{FORMAT}; nothing was touched. Upgrade sparkctl"
                )
            if document["format"] == 1:
                launch, site = self.found()
                if not launch.vllm_python:
                    raise AgentError(
                        f"{self._state} does not say how its server is started. Roll out once "
                        "with the former vllm_service, and then take that out of the inventory"
                    )
                from_format_1(document, json.loads(wire.dumps(launch)), site)
            else:
                for owner in launch_owners(document):
                    owner["launch"] = json.loads(_checked(self._launches, owner["launch"]))
            state: State = wire.decode(State, document)
        except (ValueError, LookupError, TypeError) as error:
            raise AgentError(
                f"{self._state} is unreadable ({error}); nothing was touched. "
                "Put back a copy of it, or reinstall vLLM and remove its folder"
            ) from error
        return state

    # Contents

    def put(self, data: bytes) -> str:
        return self.put_all([data])[0]

    def put_all(self, contents: Iterable[bytes]) -> list[str]:
        return _put_all(self._blobs, contents)

    def blob(self, name: str) -> bytes:
        return _checked(self._blobs, name)

    def lay_out_files(self, launch: Launch) -> None:
        """Fill the folder of the play's `files`. Another set of files has another folder."""
        for path, name in launch.files.items():
            target, content = launch.files_folder(self.folder) / path, self.blob(name)
            if _read(target) != content:
                durable.make_folder(target.parent, 0o755)
                durable.write(target, content, 0o755 if content.startswith(b"#!") else 0o644)

    def prune(self, state: State) -> None:
        self._undone.unlink(missing_ok=True)
        launches = [change.release.launch for change in state.changes()]
        needed = state.blobs() | {launch.files_folder(self.folder).name for launch in launches}
        stored = json.loads(_read(self._state) or b"{}")
        if stored.get("format") == FORMAT:
            needed.update(owner["launch"] for owner in launch_owners(stored))
        for folder in (self._blobs, self._launches, self.folder / "files"):
            for path in folder.glob("*"):
                if path.name not in needed:
                    shutil.rmtree(path) if path.is_dir() else path.unlink()

    # Room for a rollback on a full disk

    def reserve_room(self, state: State) -> None:
        way_back = state.committed and state.find(state.committed.change.previous)
        files = (*state.release.files, *(way_back.change.release.files if way_back else ()))
        blobs = [self._blobs / name for move in files for name in (move.old, move.new) if name]
        size = _SPARE_BYTES + 2 * sum(path.stat().st_size for path in (self._state, *blobs))
        with open(os.open(self._reserve, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as reserve:
            reserve.truncate(size)
            os.posix_fallocate(reserve.fileno(), 0, size)

    def is_short_of_room(self) -> bool:
        reserved = self._reserve.stat().st_size if self._reserve.exists() else _SPARE_BYTES
        return shutil.disk_usage(self.folder).free < reserved

    def release_room(self) -> None:
        self._reserve.unlink(missing_ok=True)

    # Runs that end before this host's turn

    def note_turn(self, action: str) -> None:
        """Note that a run has not changed this host. Its next commit cancels the note."""
        with suppress(OSError):
            durable.write(self._turn, self._turn_note(action))

    def forget_turn(self) -> None:
        durable.remove(self._turn)

    def awaited_turn(self) -> str:
        if not (note := _read(self._turn)):
            return ""
        return next((it for it in ("rollout", "rollback") if note == self._turn_note(it)), "")

    def _turn_note(self, action: str) -> bytes:
        committed = self.load().committed
        return wire.dumps({"action": action, "after": committed and committed.change.id})


def _put_all(folder: Path, contents: Iterable[bytes]) -> list[str]:
    by_path = {folder / digest(data): data for data in contents}
    for path, data in by_path.items():
        if _read(path) != data:
            durable.replace(path, data)
    durable.sync(folder)
    return [path.name for path in by_path]


def _checked(folder: Path, name: str) -> bytes:
    """The content of a file that is named by its hash."""
    path = folder / Path(name).name
    data = _read(path)
    if data is None or digest(data) != path.name:
        raise AgentError(
            f"the stored copy {path} is {'missing' if data is None else 'damaged'}; "
            "put back a copy of it, or reinstall vLLM and roll out again"
        )
    return data


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
