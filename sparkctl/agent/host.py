"""The agent's verbs: all that a controller can ask of a host."""

import binascii
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from . import gate, shell
from .discovery.findings import Machine
from .errors import AgentError
from .guard import Guard, Orders
from .lease import Claim, LeaseFile
from .messages import Call, CommandResult, HttpReply, Replay, ServiceStatus
from .replay import replay
from .services import make_service
from .services.base import Service
from .settings import Launch
from .sites import make_site
from .sites.directory import DirectorySite
from .state import Change
from .store import Store, state_folder
from .survey import Survey, take_survey
from .transaction import Transaction


class Host:
    def __init__(self, bundle: bytes | None = None) -> None:
        """Without the bundle of its own code, it starts no guard and installs no gate."""
        self._bundle = bundle
        self._claim: Claim | None = None
        self._guard: Guard | None = None

    def open(self, launch: Launch) -> Survey:
        """The first verb on a link."""
        site = make_site(launch)
        store = Store(state_folder(launch, site.key))
        service = make_service(launch, store.folder)
        self.attach(launch, Transaction(store, site, service, launch.cache_root))
        return self.survey()

    def attach(self, launch: Launch, transaction: Transaction) -> None:
        transaction.store.check_private()
        self._launch, self._transaction = launch, transaction
        self._store, self._site = transaction.store, transaction.site
        self._leases = LeaseFile(self._store.folder)

    # Looking

    def survey(self) -> Survey:
        return take_survey(self._transaction)

    def read(self, paths: Sequence[str]) -> dict[str, bytes | None]:
        return self._site.read(paths)

    def hashes(self, paths: Sequence[str]) -> dict[str, str | None]:
        return self._site.hashes(paths)

    def served_hashes(self, paths: Sequence[str]) -> dict[str, str | None] | None:
        return self._site.served_hashes(paths)

    def blobs(self, names: Sequence[str]) -> dict[str, bytes]:
        return {name: self._store.blob(name) for name in names}

    def recorded(self, paths: Sequence[str]) -> dict[str, str | None]:
        return dict(self._site.ask({"op": "recorded", "paths": paths}))

    def find_modules(self, names: Sequence[str]) -> dict[str, bool | None]:
        return dict(self._site.ask({"op": "modules", "names": names}))

    def list_sources(self, package: str) -> list[str]:
        return list(self._site.ask({"op": "sources", "package": package}))

    def search_sources(self, packages: Sequence[str], pattern: str) -> list[str]:
        return list(self._site.ask({"op": "search", "packages": packages, "pattern": pattern}))

    def check_syntax(self, files: Mapping[str, bytes]) -> dict[str, tuple[int, str]]:
        encoded = {path: binascii.b2a_base64(data).decode() for path, data in files.items()}
        return dict(self._site.ask({"op": "syntax", "files": encoded}))

    def examine(self, folders: Sequence[str]) -> Machine:
        """Works without `open`, on a host that the inventory says nothing about."""
        from .discovery.machine import examine

        return examine(folders)

    # The server

    def check_service(self, changing: Sequence[str] = ()) -> None:
        """Refuse what would make a restart fail, or the swap of these files."""
        self._site.check(changing)
        self._service().check()

    def service_status(self) -> ServiceStatus:
        return self._service().status()

    def search_log(self, patterns: Sequence[str], limit: int) -> dict[str, list[str]]:
        return self._service().search_log(patterns, limit)

    def log_tail(self, lines: int) -> list[str]:
        return self._service().log_tail(lines)

    def http(
        self, path: str, body: bytes | None, headers: Mapping[str, str], timeout: float
    ) -> HttpReply:
        from . import web  # ssl is slow to import, and a plan never needs it

        return web.request(self._launch.url.rstrip("/") + path, body, headers, timeout)

    def replay(
        self,
        calls: Sequence[Call],
        headers: Mapping[str, str],
        width: int,
        watch: bool,
        timeout: float,
    ) -> Replay:
        def send(path: str, body: bytes | None, seconds: float) -> HttpReply:
            return self.http(path, body, headers, seconds)

        return replay(send, calls, width, timeout, watch)

    def run(self, command: str, env: Mapping[str, str], timeout: float) -> CommandResult:
        return shell.run_shell(command, timeout, env)

    # Holding the host

    def hold(self, claim: Claim) -> bool:
        """Returns whether the attempt has held the host without a break."""
        self._store.create()
        with self._store.lock():
            self._store.load()
            unbroken = self._leases.take(claim)
            self._claim = claim
            if not unbroken and self._store.phase() != "prepared":
                self._transaction.abort()
            # Its guard may have gone with a reboot, or with the session that started it.
            if pending := self._store.load().pending:
                self._post_guard(pending.change)
            return unbroken

    def renew(self) -> None:
        if self._claim:
            self._leases.renew(self._claim)
            if self._store.phase() in ("swapped", "prepared"):
                self._site.renew(self._leases.check(self._claim))

    def is_held(self) -> bool:
        lease = self._leases.read()
        return lease is not None and lease.claim == self._claim

    def let_go(self) -> None:
        """Free the host at once. Whoever comes next settles what is still pending."""
        if self._claim:
            self._leases.release(self._claim)

    def disconnect(self) -> None:
        """Wait for a step under way, and free the host unless a change is pending."""
        if self._claim:
            with suppress(AgentError, OSError), self._store.lock():
                if not self._store.load().pending:
                    self._leases.release(self._claim)

    # Changing it

    def provision(self) -> None:
        """Leave what a launcher needs at each start, on a host that has nothing to change."""
        self._store.create()
        with self._store.lock():
            if not self._store.load().pending:
                self._site.discard()
                self._install_gate()

    def stage(
        self, change: Change, sequence: int, deflated: Sequence[bytes], keep: Sequence[str] = ()
    ) -> str:
        """Returns the folder with copies of the files in `keep`."""
        with self._step() as transaction:
            assert self._claim
            self._install_gate()
            contents = [*map(zlib.decompress, deflated)]
            transaction.stage(change, sequence, self._claim.attempt, contents)
            self._post_guard(change)
            return transaction.keep_copies(change, keep)

    def stop(self) -> None:
        with self._step() as transaction:
            transaction.stop()

    def swap(self, change: str) -> None:
        with self._step() as transaction:
            transaction.swap(change)
            self._site.renew(self._leases.check(self._claim))

    def start(self) -> None:
        with self._step() as transaction:
            transaction.start()

    def prepare(self, change: str, evidence: bytes | None) -> None:
        with self._step() as transaction:
            transaction.prepare(change, evidence)

    def commit(self, change: str, evidence: bytes | None) -> None:
        with self._step() as transaction:
            transaction.commit(change, evidence)
            self._dismiss_guard()

    def abort(self) -> bool:
        with self._step() as transaction:
            return transaction.abort()

    def restore(self) -> list[str]:
        with self._step() as transaction:
            return transaction.restore()

    def close(self) -> None:
        with self._step() as transaction:
            transaction.close()
            self._dismiss_guard()

    @contextmanager
    def _step(self) -> Iterator[Transaction]:
        with self._store.lock():
            self._leases.check(self._claim)
            yield self._transaction

    def _service(self) -> Service:
        if self._transaction.service is None:
            raise AgentError("the inventory gives this host no vllm_service")
        return self._transaction.service

    def _install_gate(self) -> None:
        if self._bundle and isinstance(self._site, DirectorySite):
            gate.install(self._store, self._site, self._bundle)

    def _post_guard(self, change: Change) -> None:
        if self._bundle and self._claim:
            self._dismiss_guard()
            orders = Orders(self._launch, str(self._store.folder), change.id)
            left = self._leases.check(self._claim).seconds_left()
            self._guard = Guard(self._bundle, orders, left)

    def _dismiss_guard(self) -> None:
        if self._guard:
            self._guard.dismiss()
            self._guard = None
