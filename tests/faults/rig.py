"""The real controller and the real agent in one process, so that every step can be made to fail.

Only the link and the server are stand-ins. The server trusts bytecode always, where Python does
only for a source of the same size and second.
"""

import json
import os
import re
import sys
import time
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

from sparkctl import api
from sparkctl.agent import gate, guard, host, inspector, serve, transaction, wire
from sparkctl.agent.messages import ServiceStatus
from sparkctl.agent.services.base import Service
from sparkctl.agent.settings import Launch, ProcessSettings
from sparkctl.agent.sites.base import result_of
from sparkctl.agent.sites.directory import DirectorySite
from sparkctl.agent.store import Store, state_folder
from sparkctl.agent.transaction import Transaction
from sparkctl.deploy import link
from sparkctl.transport.client import Client
from sparkctl.transport.pipe import Unreachable
from tests.faults import disk, toy
from tests.support.lab import snapshot


class Killed(BaseException):
    pass


class Machine:
    def __init__(self, folder):
        self.folder = folder
        self.site = toy.build(folder / "disk/site")
        self.launch = Launch(
            vllm_python=str(self.site),
            state_dir=str(folder / "disk/state"),
            service=ProcessSettings(kind="process", command="unused"),
        )
        self.store = Store(state_folder(self.launch, self.key()))
        self.store.found = lambda: (self.launch, self.key())
        self.server = Server(self.site, folder / "served")
        self.reachable = True
        self.dying = False

    def key(self):
        return str(self.site)

    def make_site(self, launch):
        return _Site(launch)

    def service(self, launch):
        return self.server

    def wired(self):
        return nullcontext()

    def tree(self):
        return {
            path: facts for path, facts in snapshot(self.site).items() if ".sparkctl" not in path
        }

    def serves(self):
        return self.server.marks.read_text() if self.server.marks.exists() else None

    def save(self):
        return disk.image_of(self.folder)

    def restore(self, image):
        disk.put_back(self.folder, image)
        self.reachable = True

    def end_lease(self):
        (self.store.folder / "lease.json").unlink(missing_ok=True)

    def let_the_guard_act(self):
        self.end_lease()
        if pending := self.store.load().pending:
            with patch.object(guard, "note"):
                change = self.guarded_change(pending)
                guard.watch(guard.Orders(str(self.store.folder), change, self.store.found()))

    def guarded_change(self, pending):
        return pending.change.id

    def boot(self):
        self.server.stop()
        self.end_lease()
        with patch.object(gate, "boot_id", lambda: "the next boot"):
            gate.admit(Transaction(self.store, services=lambda *_: None))
        self.service(self.store.load().release.launch).start()


class Rig:
    success = "committed"
    """The outcome of a swept run that exits with 0."""

    def __init__(self, folder, ranks=1, *, clustered=True, kind=Machine):
        self.project = folder / "project"
        (self.project / "inventory").mkdir(parents=True)
        self.machines = [kind(folder / f"rank{rank}") for rank in range(ranks)]
        self.selection = api.Selection(project=self.project)
        self.hosts = {
            machine.folder.name: {
                "ansible_connection": "local",
                "ansible_python_interpreter": machine.folder.name,
                "vllm_python": machine.launch.vllm_python,
                "sparkctl_state_dir": machine.launch.state_dir,
                "vllm_cache_root": str(folder / "caches"),
                "vllm_service": {"kind": "process", "command": "unused"},
                **({"vllm_cluster": "all", "vllm_rank": rank} if clustered and ranks > 1 else {}),
            }
            for rank, machine in enumerate(self.machines)
        }
        self.write_inventory()

    def write_inventory(self):
        (self.project / "inventory/hosts.yml").write_text(
            json.dumps({"all": {"hosts": self.hosts}})
        )

    @contextmanager
    def wired(self):
        by_name = {machine.folder.name: machine for machine in self.machines}
        by_state = {machine.launch.state_dir: machine for machine in self.machines}
        with ExitStack() as stack:
            server_of = lambda launch, _: by_state[launch.state_dir].service(launch)  # noqa: E731
            site_of = lambda launch, _: by_state[launch.state_dir].make_site(launch)  # noqa: E731
            stack.enter_context(
                patch.multiple(transaction, make_site=site_of, make_service=server_of)
            )
            stack.enter_context(self.machines[0].wired())
            machine_at = lambda endpoint, _: by_name[endpoint.python]  # noqa: E731
            stack.enter_context(patch.multiple(link, open_pipe=machine_at, Client=_DirectClient))
            stack.enter_context(patch.object(link, "time", _hurried_time()))
            yield self

    def serves(self):
        return [machine.serves() for machine in self.machines]

    def roll_out(self, mark, *, failing=False, **options):
        """A `failing` rollout gets as far as a failed check would."""

        def observe(event):
            if failing and (event.kind, event.tag) == ("step", "commit"):
                raise api.SparkctlError("a check failed")

        toy.want(self.project, mark, confirm_timeout=600)
        return api.rollout(self.selection, yes=True, observer=observe, **options)


class _Site(DirectorySite):
    def __init__(self, launch):
        super().__init__("", {"root": launch.vllm_python, "python_version": sys.version_info[:2]})

    def _run_inspector(self, request):
        return result_of(inspector.answer(request))


class Server(Service):
    tells_its_age = False
    """As real services do. Not in a sweep, whose restored disks are newer than any start."""

    def __init__(self, site, marks):
        self.site, self.marks = site, marks
        self.starts = []

    def status(self):
        if not self.marks.exists():
            return ServiceStatus(False)
        start = self.marks.with_name("start")
        started_at = start.stat().st_mtime if self.tells_its_age else None
        return ServiceStatus(True, start.read_text(), started_at)

    def run_for_a_minute(self):
        """Start times are trusted only to a second or two."""
        if self.marks.exists():
            start = self.marks.with_name("start")
            os.utime(start, (start.stat().st_mtime - 60,) * 2)

    def stop(self):
        self.marks.unlink(missing_ok=True)

    def start(self):
        if self.marks.exists():
            return
        self.starts.append("+".join(sorted(self.load())))
        self.marks.with_name("start").write_text(str(len(self.starts)))
        self.marks.write_text(self.starts[-1])

    def load(self):
        sources = [path for path in self.site.glob("vllm/**/*.py") if "/part_" in str(path)]
        return {self._load(source) for source in sources}

    def _load(self, source):
        compiled = source.parent / "__pycache__" / f"{source.stem}.cpython.pyc"
        code = compiled.read_text() if compiled.exists() else ""
        if not code:
            code = source.read_text()
            try:
                compiled.parent.mkdir(exist_ok=True)
                compiled.write_text(code)
            except OSError:
                pass  # as Python does
        return "".join(re.findall(r'MARK = "(\w+)"', code)) or "empty"

    def search_log(self, patterns, limit):
        return {}

    def log_tail(self, lines):
        return []


class _DirectClient(Client):
    def __init__(self, machine, **_):
        self._machine, self._host = machine, host.Host()

    def keep_lease(self, seconds):
        pass

    def send(self, verb, /, *args, **kwargs):
        names = verb.__code__.co_varnames[1:]
        arguments = dict(zip(names, args, strict=False)) | kwargs
        return json.loads(wire.dumps({"verb": verb.__name__, "arguments": arguments}))

    def result(self, verb, reply, patience, poll=None):
        if self._host and self._machine.reachable:
            try:
                return self._decode(verb, json.loads(wire.dumps(serve._outcome(self._host, reply))))
            except Killed:
                self._host, self._machine.dying = None, False
        raise Unreachable("the agent is gone")

    def close(self, why=""):
        self._host = None


def _hurried_time():
    slept = []
    return SimpleNamespace(
        monotonic=lambda: time.monotonic() + 100 * sum(slept), sleep=slept.append
    )
