"""Brings the committed release back after a crash or a reboot.

A server that sparkctl runs is restarted whenever it is down. A unit or a container restarts by
itself, so there the supervisor only undoes a change that a reboot has cut short, and ends.

One detached process a server, run from the script `supervisor` in its state folder. It holds
still while a controller holds the host, and it ends when that script is gone.
"""

import json
import os
import re
import resource
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from . import boot, durable, guard, kept_agent, wire
from .errors import AgentError, Busy
from .lease import LeaseFile, uptime
from .messages import ServiceStatus
from .procfs import boot_id
from .services.jobs import reap
from .services.ports import Listener, Port, peers
from .settings import ContainerSettings, Launch, ManagedSettings, SystemdSettings
from .state import State
from .store import Store, locked
from .transaction import Transaction

ROLE = "supervisor"
PAUSES = (0, 5, 15, 60, 300)
"""Seconds before each restart in a row. There are no more: failed starts can hang a Spark."""
STEADY_SECONDS = 600
"""A server that has listened for this long ends the row."""
LOAD_SECONDS = 1800
"""What loading is taken to last where its end can't be seen."""
POLL_SECONDS = 2.0
PEER_SECONDS = 10
"""An address that stays connected to the ranks' master port for this long is a rank."""
_MASTER_PORT = "29501"
_HANDOVER_SECONDS = 5
_LIMITS = (resource.RLIMIT_NOFILE, resource.RLIMIT_MEMLOCK, resource.RLIMIT_STACK)
_OF_ONE_LOGIN = re.compile(r"(SSH|SUDO|XDG_SESSION)_\w+|OLDPWD|PWD|SHLVL|_")


@dataclass(frozen=True)
class Orders:
    """With what a login gives the server, which cron and systemd would not."""

    folder: str
    env: dict[str, str]
    limits: tuple[int, ...]


@dataclass(frozen=True)
class Restarts:
    """Those in a row that the supervisor has made in this boot."""

    count: int = 0
    start_id: str | None = None
    """Of the last of them."""
    error: str = ""
    """Why that one could not be made."""
    boot_id: str = ""

    @classmethod
    def load(cls, folder: Path) -> "Restarts":
        with suppress(OSError, ValueError):
            found: Restarts = wire.decode(cls, json.loads((folder / "restarts.json").read_bytes()))
            if found.boot_id == boot_id():
                return found
        return cls()

    def save(self, folder: Path) -> None:
        with suppress(OSError):  # On a full disk the supervisor still counts.
            durable.replace(folder / "restarts.json", wire.dumps(replace(self, boot_id=boot_id())))


def _is_wanted(launch: Launch) -> bool:
    kinds = ManagedSettings | SystemdSettings | ContainerSettings
    return launch.boot and isinstance(launch.service, kinds)


def _restarts(launch: Launch) -> bool:
    return launch.boot and isinstance(launch.service, ManagedSettings)


def cover_change(store: Store, bundle: bytes) -> list[str]:
    """See that a boot undoes the pending change, since it ends the guard. Returns warnings."""
    launch = store.load().release.launch
    if _restarts(launch) or not (_is_wanted(launch) and store.today.boot):
        return []
    otherwise = "a power cut in mid-rollout would not be undone at boot"
    try:
        return _install(store.folder, bundle, otherwise)
    except OSError as error:  # a full disk must not stop a rollback
        return [f"{otherwise}: {error}"]


def arrange(transaction: Transaction, bundle: bytes, former: Launch | None = None) -> list[str]:
    """Have the committed release start by itself, unless it is stopped. Returns warnings.

    `former` is the launch that it has just replaced.
    """
    folder, state = transaction.store.folder, transaction.store.load()
    launch = state.release.launch
    try:
        # A unit or a container that sparkctl's own server has replaced would contend with it.
        replaced = former and transaction.service(former)
        if replaced and isinstance(launch.service, ManagedSettings):
            replaced.keep_down()
        service = transaction.service(launch)
        if service and state.stopped:
            service.keep_down()
        elif service:
            service.allow_at_boot()
        if not _is_wanted(launch):
            remove(folder)
        elif _restarts(launch) and not state.stopped:
            return _install(folder, bundle, "it is restarted after a crash, but not after a reboot")
    except (AgentError, OSError) as error:
        return [f"what starts after a reboot could not be set: {error}"]
    return []


def _install(folder: Path, bundle: bytes, otherwise: str) -> list[str]:
    """Have one run, now and after each boot. Warns, once, if the host offers no way to."""
    env = {name: value for name, value in os.environ.items() if not _OF_ONE_LOGIN.fullmatch(name)}
    orders = Orders(str(folder), env, tuple(resource.getrlimit(each)[0] for each in _LIMITS))
    script = kept_agent.install(folder, ROLE, bundle, orders, log=folder / f"{ROLE}.log")
    warned, warnings = folder / "no-boot-entry", []
    try:
        entry = boot.add(script)
        warned.unlink(missing_ok=True)
    except (AgentError, OSError) as error:
        entry = None
        if not warned.exists():
            warned.touch()
            warnings.append(f"{otherwise}: {error}")
    if not isinstance(entry, boot.UnitEntry):
        _spawn(script)
    return warnings


def remove(folder: Path) -> None:
    if (folder / ROLE).exists():
        boot.remove(folder / ROLE)
        kept_agent.remove(folder, ROLE)


def describe(folder: Path, state: State) -> str | None:
    """For `status`, while the server is down."""
    restarts = Restarts.load(folder)
    if state.stopped or not _restarts(state.release.launch) or not restarts.count:
        return None
    cause = f" ({restarts.error})" if restarts.error else ""
    if restarts.count < len(PAUSES):
        return f"it keeps failing{cause}; restart {restarts.count + 1} of {len(PAUSES)} is due"
    return (
        f"sparkctl gave up after {restarts.count} restarts in a row{cause}; "
        "see `sparkctl logs`, then run `sparkctl start` or `sparkctl rollback`"
    )


def run(orders: Orders) -> None:
    """Returns at once if another supervisor has the server."""
    folder = Path(orders.folder)
    script = folder / ROLE
    os.environ.clear()
    os.environ.update(orders.env)
    for limit, soft in zip(_LIMITS, orders.limits, strict=True):
        with suppress(ValueError):
            resource.setrlimit(limit, (soft, resource.getrlimit(limit)[1]))
    with suppress(Busy, FileNotFoundError):
        with locked(folder / f"{ROLE}.lock", _HANDOVER_SECONDS):
            store = Store(folder)
            store.check_private()
            supervisor = Supervisor(Transaction(store))
            while kept_agent.is_current() and supervisor.step():
                time.sleep(POLL_SECONDS)
        if script.exists() and not kept_agent.is_current():
            os.execv("/bin/sh", ["/bin/sh", str(script)])


class Supervisor:
    def __init__(self, transaction: Transaction) -> None:
        self._transaction, self._store = transaction, transaction.store
        self._leases = LeaseFile(self._store.folder)
        self._restarts = Restarts.load(self._store.folder)
        self._down_since: float | None = None
        self._up_since: float | None = None
        self._sockets: list[Listener] = []
        self._latest = ServiceStatus(running=False)
        self._undone = self._trouble = ""
        self._peers: dict[str, float] = {}
        """Since when each has been connected."""

    def step(self) -> bool:
        """Look once, and do what is due. Returns whether the server still wants a supervisor."""
        try:
            state = self._store.load()
            launch = state.release.launch
            if not (_is_wanted(launch) if state.pending else _restarts(launch)):
                return False
            if self._leases.live():
                self._peers = {}  # the controller may restart them all
            else:
                self._tend(state)
        except Busy:
            pass  # Another server of this machine is loading.
        except (AgentError, OSError) as error:  # Docker may not be up yet.
            if str(error) != self._trouble:
                self._trouble = str(error)
                guard.note(self._trouble)
        return True

    def _tend(self, state: State) -> None:
        if state.pending:
            self._undo(state)
        elif lost := self._lost_peers(state.release.launch):
            self._leave_cluster(state, lost)
        elif (status := self._status(state)).running:
            self._note_running(state, status)
        elif not state.stopped and self._is_restart_due():
            self._restart(state, status)

    def _status(self, state: State) -> ServiceStatus:
        """Asking a service is dear, and its answer holds while the same sockets listen."""
        sockets = Port(state.release.launch).listeners()
        if not (sockets and sockets == self._sockets and self._latest.running):
            self._sockets, self._latest = sockets, self._transaction.status()
        return self._latest

    def _undo(self, state: State) -> None:
        """As its guard would, which a reboot has ended. A rank then waits for a controller."""
        assert state.pending
        if self._undone != (change := state.pending.change).id:
            found = state.launch, change.site
            guard.watch(guard.Orders(str(self._store.folder), change.id, found))
            self._undone = change.id

    def _lost_peers(self, launch: Launch) -> list[str]:
        """Ranks keep a connection to rank 0's master port for as long as both live."""
        if not launch.clustered:
            return []
        port = launch.args.get("master-port", (_MASTER_PORT,))[-1].rpartition("=")[2]
        before, now = self._peers, uptime()
        self._peers = {address: before.get(address, now) for address in peers(int(port))}
        return [it for it in before.keys() - self._peers if now - before[it] >= PEER_SECONDS]

    def _leave_cluster(self, state: State, lost: list[str]) -> None:
        """vLLM's ranks join only as they start, and one that is left over waits for good."""
        with self._store.lock():
            if self._store.load() == state and self._leases.end_if_lapsed():
                guard.note(f"the rank at {lost[0]} has gone; stopping this one, to join it again")
                self._transaction.stop()
        self._peers = {}

    def _note_running(self, state: State, status: ServiceStatus) -> None:
        self._down_since, launch = None, state.release.launch
        if self._up_since is None and (self._sockets or not launch.listens):
            self._up_since = uptime() + (0 if launch.listens else LOAD_SECONDS)
        is_steady = self._up_since is not None and uptime() - self._up_since >= STEADY_SECONDS
        if self._restarts.count and (is_steady or status.start_id != self._restarts.start_id):
            self._record(Restarts())

    def _is_restart_due(self) -> bool:
        self._up_since = None
        self._down_since = self._down_since or uptime()
        count = self._restarts.count
        return count < len(PAUSES) and uptime() - self._down_since >= PAUSES[count]

    def _restart(self, state: State, status: ServiceStatus) -> None:
        """One server of a machine loads at a time: vLLM sizes its cache by the memory it finds."""
        launch = state.release.launch
        with locked(self._store.folder.parent, POLL_SECONDS):
            with self._store.lock():
                if self._store.load() != state or not self._leases.end_if_lapsed():
                    return
                if not self._transaction.status().running:
                    self._start(status)
            deadline = uptime() + (0 if launch.clustered else LOAD_SECONDS)
            while uptime() < deadline and self._is_loading(Port(launch)):
                time.sleep(POLL_SECONDS / 4)

    def _start(self, status: ServiceStatus) -> None:
        count = self._restarts.count + 1
        guard.note(f"the server is down ({status.detail}); start {count} of {len(PAUSES)}")
        self._down_since = None
        self._record(Restarts(count))
        try:
            self._transaction.start()
        except (AgentError, OSError) as error:
            self._record(Restarts(count, error=str(error)))
            raise
        self._record(Restarts(count, self._transaction.status().start_id))

    def _is_loading(self, port: Port) -> bool:
        is_ours = self._store.folder.exists() and not self._leases.live()
        return is_ours and self._transaction.status().running and not port.listeners()

    def _record(self, restarts: Restarts) -> None:
        self._restarts = restarts
        restarts.save(self._store.folder)


def _spawn(script: Path) -> None:
    reap(
        subprocess.Popen(
            ["/bin/sh", script],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )
    )
