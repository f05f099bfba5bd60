"""The agent's verbs: all that a controller can ask of a host. Each can be repeated.

A verb that looks at files takes the `launch` whose install is meant; by default it is that of the
committed release. A verb about the server means the one that runs, or that a start would start.
"""

import binascii
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache

from . import balancer, gate, runtimes, shell, supervisor, way_back, web
from .discovery.findings import Machine, Reading
from .discovery.reading import read_server
from .discovery.servers import examine
from .errors import AgentError
from .guard import Guard, Orders
from .hardware import describe_hardware
from .lease import Claim, LeaseFile
from .messages import Call, CommandResult, FileChange, HttpReply, Replay, ServiceStatus
from .replay import replay
from .runtimes import preparing
from .runtimes.image import FoundImage, Images
from .services import free_space, memory
from .services.base import Service
from .settings import Launch, ManagedSettings
from .sites.base import Site
from .sites.directory import DirectorySite
from .state import Change
from .store import Store, find_folder, state_folder
from .survey import SiteSurvey, Survey, survey_site, take_survey
from .transaction import Transaction


@dataclass(frozen=True)
class Staged:
    """The old server, as it is just before it goes."""

    status: ServiceStatus
    fingerprint: dict[str, str]
    copies: str
    """The folder with the files that had been changed by hand."""
    warnings: list[str]


class Host:
    def __init__(self, bundle: bytes | None = None) -> None:
        """Without the bundle of its own code, it leaves no guard, gate or supervisor."""
        self._bundle = bundle
        self._claim: Claim | None = None
        self._guard: Guard | None = None
        self._name = self._progress = ""

    def open(self, launch: Launch, name: str = "") -> Survey:
        """The first verb on a link. The inventory's name and launch tell which server is meant."""
        self._name = name
        first_look = Transaction(Store(state_folder(launch, name)))
        transaction = Transaction(
            Store(find_folder(name, launch, lambda: _key(first_look, launch)))
        )
        transaction.share_sites(first_look)
        transaction.store.today = launch
        transaction.store.found = cache(lambda: _found(transaction, launch))
        self.attach(transaction)
        transaction.store.has_moved = way_back.has_moved(
            transaction.service(launch), transaction.store.load().release.launch, launch
        )
        return self.survey()

    def attach(self, transaction: Transaction) -> None:
        transaction.store.check_private()
        self._transaction, self._store = transaction, transaction.store
        self._leases = LeaseFile(self._store.folder)
        self._images = Images(self._store.folder)

    # Looking at files

    def survey(self) -> Survey:
        return take_survey(self._transaction)

    def survey_site(self, launch: Launch) -> SiteSurvey:
        return survey_site(self._transaction, launch)

    def read(self, paths: Sequence[str], launch: Launch | None = None) -> dict[str, bytes | None]:
        return self._site(launch).read(paths)

    def hashes(self, paths: Sequence[str], launch: Launch | None = None) -> dict[str, str | None]:
        return self._site(launch).hashes(paths)

    def recorded(self, paths: Sequence[str], launch: Launch | None = None) -> dict[str, str | None]:
        return dict(self._site(launch).ask({"op": "recorded", "paths": paths}))

    def find_modules(
        self, names: Sequence[str], launch: Launch | None = None
    ) -> dict[str, bool | None]:
        return dict(self._site(launch).ask({"op": "modules", "names": names}))

    def list_sources(self, package: str) -> list[str]:
        return list(self._site().ask({"op": "sources", "package": package}))

    def search_sources(
        self, packages: Sequence[str], pattern: str, launch: Launch | None = None
    ) -> list[str]:
        request = {"op": "search", "packages": packages, "pattern": pattern}
        return list(self._site(launch).ask(request))

    def check_syntax(
        self, files: Mapping[str, bytes], launch: Launch | None = None
    ) -> dict[str, tuple[int, str]]:
        encoded = {path: binascii.b2a_base64(data).decode() for path, data in files.items()}
        return dict(self._site(launch).ask({"op": "syntax", "files": encoded}))

    def blobs(self, names: Sequence[str]) -> dict[str, bytes]:
        return {name: self._store.blob(name) for name in names}

    def examine(self, folders: Sequence[str]) -> Machine:
        """Works without `open`, on a host that the inventory says nothing about."""
        return examine(folders)

    def hardware(self) -> str:
        return describe_hardware()

    def read_server(self, pid: int, state_dir: str) -> Reading:
        """Works without `open` too."""
        return read_server(pid, state_dir)

    # The server

    def service_status(self) -> ServiceStatus:
        return self._transaction.status()

    def served_hashes(self, paths: Sequence[str]) -> dict[str, str | None] | None:
        return self._site(self._transaction.current().launch).served_hashes(paths)

    def fingerprint(self) -> dict[str, str]:
        state = self._store.load()
        service = self._transaction.service(state.release.launch)
        with suppress(AgentError):  # its install may be gone, and a rollback must still work
            return way_back.fingerprint(self._site(), service, state)
        return {}

    def search_log(self, patterns: Sequence[str], limit: int) -> dict[str, list[str]]:
        return self._service().search_log(patterns, limit)

    def log_tail(self, lines: int) -> list[str]:
        return self._service().log_tail(lines)

    def http(
        self,
        path: str,
        body: bytes | None,
        headers: Mapping[str, str],
        timeout: float,
        ca_file: str | None = None,
    ) -> HttpReply:
        """`ca_file` is that of the release which is asked. The inventory's is trusted too."""
        url = self._transaction.current().launch.url + path
        return web.request(url, body, headers, timeout, self._store.today.ca_file, ca_file)

    def replay(
        self,
        calls: Sequence[Call],
        headers: Mapping[str, str],
        width: int,
        watch: bool,
        timeout: float,
    ) -> Replay:
        launch = self._transaction.current().launch
        trusted = self._store.today.ca_file, launch.ca_file

        def send(path: str, body: bytes | None, seconds: float) -> HttpReply:
            return web.request(launch.url + path, body, headers, seconds, *trusted)

        return replay(send, calls, width, timeout, watch)

    def run(self, command: str, env: Mapping[str, str], timeout: float) -> CommandResult:
        return shell.run_shell(command, timeout, env)

    # Building beside the server that runs

    def find_runtime(self, launch: Launch) -> Launch | None:
        assert launch.runtime
        found = runtimes.runtimes_like(launch.runtime, self._store.folder).find(launch.runtime)
        return preparing.with_runtime(launch, found) if found else None

    def upload(self, path: str, offset: int, data: bytes, size: int) -> int:
        self._store.create()
        return runtimes.receive(self._store.folder, path, offset, data, size)

    def build_runtime(self, launch: Launch, timeout: float) -> Launch:
        assert launch.runtime
        assert isinstance(launch.service, ManagedSettings)
        self._store.create()
        maker = runtimes.runtimes_like(launch.runtime, self._store.folder)
        built = maker.build(launch.runtime, launch.service.env, self._note_progress)
        return preparing.with_runtime(launch, built)

    def look_for_image(self, name: str, pin: str = "") -> FoundImage | None:
        return self._images.look_for(name, pin)

    def pull_image(self, name: str, timeout: float) -> str:
        self._store.create()
        return self._images.pull(name, self._note_progress)

    def hold_same_image(self, image: FoundImage) -> bool:
        self._store.create()
        return self._images.hold_same(image)

    def send_image(self, image: FoundImage, receiver: str, offset: int, timeout: float) -> bytes:
        return self._images.send(image, receiver, offset)

    def receive_image(self, image: FoundImage, offset: int, piece: bytes, timeout: float) -> None:
        self._images.receive(image, offset, piece)

    def fetch_weights(self, launch: Launch, timeout: float) -> Launch:
        return preparing.fetch_weights(launch, self._store.folder, self._note_progress)

    def progress(self) -> str:
        """What the verb that builds or fetches is doing."""
        return self._progress

    def lay_out_files(self, launch: Launch, contents: Sequence[bytes]) -> None:
        self._store.create()
        with self._store.lock():
            self._store.put_all(contents)
            self._store.lay_out_files(launch)

    def try_arguments(self, launch: Launch, patched: Mapping[str, bytes]) -> None:
        if launch.runtime or isinstance(self._site(launch), DirectorySite):
            preparing.try_arguments(launch, self._store.folder, patched)

    def check_port(self, launch: Launch) -> None:
        self._transaction.refuse_other_server(launch)

    def check_service(self, launch: Launch | None = None, paths: Sequence[str] = ()) -> list[str]:
        """Refuse what would make that start fail, or the swap of these files.

        Returns why the server that runs now could not be started again, beyond a survey's reasons.
        """
        old = self._store.load().release.launch
        launch = launch or old
        self._transaction.refuse_other_server(launch)
        self._site(launch).check(paths)
        self._service(launch).check()
        if not self._transaction.status().running:
            is_up = launch.service != old.service and self._service(launch).status().running
            return ["it was not started as its release says"] if is_up else []
        obstacles = self._service(old).restart_obstacles()
        is_on_record = self._store.load().committed or self._service(old).running_settings()
        if launch.arguments and not is_on_record:
            obstacles.append("sparkctl has no record of its arguments; `sparkctl adopt` makes one")
        if old.runtime and not self.find_runtime(old):
            obstacles.append(f"its runtime, {old.runtime.location}, is gone")
        return obstacles

    # Holding the host

    def hold(self, claim: Claim, turn: str = "", urgent: bool = False) -> bool:
        """Returns whether the attempt has held the host without a break.

        `turn` names the command that is going to change it. If `urgent`, a full disk won't stop it.
        """
        self._store.create()
        with self._store.lock():
            state = self._store.load()
            if (urgent or state.pending) and self._store.is_short_of_room():
                self._store.release_room()
                free_space(self._store.folder)
            unbroken = self._leases.take(claim)
            self._claim = claim
            if not unbroken and self._store.phase() != "prepared":
                self._transaction.rule_out_commit()
            # Its guard may have gone with a reboot, or with the session that started it.
            if state.pending:
                self._post_guard(state.pending.change)
            if turn:
                self._store.note_turn(turn)
            return unbroken

    def renew(self) -> None:
        if self._claim:
            self._leases.renew(self._claim)
            self._renew_site()

    def is_held(self) -> bool:
        lease = self._leases.read()
        return lease is not None and lease.claim == self._claim

    def let_go(self) -> None:
        """Free the host at once. Whoever comes next settles what is still pending."""
        if self._claim:
            if not self._store.load().pending:
                self._dismiss_guard()
            self._leases.release(self._claim)

    def disconnect(self) -> None:
        """Wait for a step under way, and free the host unless a change is pending."""
        if self._claim:
            with suppress(AgentError, OSError), self._store.lock():
                if not self._store.load().pending:
                    self._leases.release(self._claim)

    def note_turn(self, turn: str) -> None:
        self._store.note_turn(turn)

    def forget_turn(self) -> None:
        self._store.forget_turn()

    # Changing it. Transaction describes the steps.

    def provision(self, launch: Launch) -> list[str]:
        """On a host that needs no restart, store today's settings and what a launcher needs.

        Returns warnings, as `commit` and `set_stopped` do.
        """
        self._store.create()
        with self._store.lock():
            if not (state := self._store.load()).pending:
                self._install_gate(launch)
                if state.committed or state.stopped:
                    self._store.save(replace(state.with_launch(launch, self._name), stopped=False))
                self._store.forget_turn()
                self._site().discard()
                self._transaction.tidy()
            return self._arrange_boot()

    def stage(
        self,
        change: Change,
        sequence: int,
        deflated: Sequence[bytes],
        repairs: Sequence[FileChange] = (),
        keep: Sequence[str] = (),
    ) -> Staged:
        with self._step() as transaction:
            assert self._claim
            transaction.refuse_other_server(change.release.launch)
            status, contents = transaction.status(), [*map(zlib.decompress, deflated)]
            change = replace(change, was_running=change.was_running or status.running)
            self._install_gate(change.release.launch)
            transaction.stage(change, sequence, self._claim.attempt, contents, repairs)
            self._post_guard(change)
            fingerprint = self.fingerprint() if status.running else {}
            warnings = supervisor.cover_change(self._store, self._bundle) if self._bundle else []
            return Staged(status, fingerprint, transaction.keep_copies(change, keep), warnings)

    def leave_balancer(self, hooks: balancer.Hooks, release: str, timeout: float) -> None:
        self._leases.check(self._claim)
        balancer.leave(self._store.folder, hooks, release)

    def rejoin_balancer(self, hooks: balancer.Hooks, timeout: float) -> None:
        self._leases.check(self._claim)
        balancer.rejoin(self._store.folder, self._store.load().release.id, hooks)

    def switch(self, change: str) -> None:
        with self._step() as transaction:
            transaction.switch(change)
            self._renew_site()

    def stop(self) -> None:
        with self._step() as transaction:
            transaction.stop()

    def start(self) -> None:
        with self._step() as transaction:
            transaction.start()

    def prepare(self, change: str, evidence: bytes | None) -> None:
        with self._step() as transaction:
            transaction.prepare(change, evidence)

    def commit(self, change: str, evidence: bytes | None) -> list[str]:
        with self._step() as transaction:
            former = self._store.load().release.launch
            transaction.commit(change, evidence)
            shortfall = memory.shortfall(self._store.folder)
            return [*self._arrange_boot(former), *filter(None, [shortfall])]

    def adopt(self, change: Change, contents: Sequence[bytes], pid: int) -> list[str]:
        with self._step() as transaction:
            former = self._store.load().release.launch
            transaction.adopt(change, contents, pid)
            self._install_gate(change.release.launch)
            return self._arrange_boot(former)

    def undo(self, stop: bool) -> list[str]:
        with self._step() as transaction:
            return transaction.undo(stop=stop)

    def resume(self, start: bool) -> None:
        with self._step() as transaction:
            transaction.resume(start=start)

    def set_stopped(self, stopped: bool) -> list[str]:
        """Whether the server stays down, across reboots too."""
        with self._step():
            self._install_gate()
            self._store.save(replace(self._store.load(), stopped=stopped))
            return self._arrange_boot()

    def remove_runtimes(self) -> None:
        """And the supervisor, with its boot entry."""
        with self._step():
            supervisor.remove(self._store.folder)
            known = [change.release.launch.runtime for change in self._store.load().changes()]
            runtimes.remove_others(self._store.folder, [], [*filter(None, known)])

    @contextmanager
    def _step(self) -> Iterator[Transaction]:
        with self._store.lock():
            self._leases.check(self._claim)
            yield self._transaction

    def _site(self, launch: Launch | None = None) -> Site:
        return self._transaction.site(launch or self._store.load().release.launch)

    def _service(self, launch: Launch | None = None) -> Service:
        if service := self._transaction.service(launch or self._transaction.current().launch):
            return service
        raise AgentError("this host has no release yet, and no vllm_service")

    def _note_progress(self, text: str) -> None:
        self._progress = text

    def _renew_site(self) -> None:
        if self._store.phase() in ("swapped", "prepared"):
            self._site(self._transaction.current().launch).renew(self._leases.check(self._claim))

    def _arrange_boot(self, former: Launch | None = None) -> list[str]:
        return supervisor.arrange(self._transaction, self._bundle, former) if self._bundle else []

    def _install_gate(self, *new: Launch) -> None:
        """Before the state is saved, since an older sparkctl's gate can't read it afterwards."""
        for launch in (*new, self._store.load().release.launch) if self._bundle else ():
            with suppress(AgentError):  # that install is gone, and has no gate to run
                if launch.service and isinstance(site := self._site(launch), DirectorySite):
                    assert self._bundle
                    gate.install(self._store, site, self._bundle)
                    return

    def _post_guard(self, change: Change) -> None:
        if self._bundle and self._claim:
            state = self._store.load()
            found = state.launch, state.changes()[0].site
            left = self._leases.check(self._claim).seconds_left()
            relief = Guard(self._bundle, Orders(str(self._store.folder), change.id, found), left)
            self._dismiss_guard()
            self._guard = relief

    def _dismiss_guard(self) -> None:
        if self._guard:
            self._guard.dismiss()
            self._guard = None


def _key(transaction: Transaction, launch: Launch) -> str:
    """Of the install that the launch patches in place. The plan tells if there is none."""
    with suppress(AgentError):
        return "" if launch.runtime else transaction.site(launch).key
    return ""


def _found(transaction: Transaction, launch: Launch) -> tuple[Launch, str]:
    """With no launch on record, the inventory's counts, unless the running process knows better."""
    if isinstance(launch.service, ManagedSettings):
        return Launch(vllm_python="", url=launch.url, listens=launch.listens), ""
    launch = replace(launch, model=None, args={}, files={})
    if (service := transaction.service(launch)) and (settings := service.running_settings()):
        launch = replace(launch, service=settings)
    return launch, transaction.site(launch).key
