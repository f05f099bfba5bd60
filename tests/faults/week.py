"""Random weeks on a small fleet. After every step, each host serves what `status` says it does."""

import itertools
import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from sparkctl import api
from tests.faults import toy
from tests.faults.launches import TwoInstalls, answering
from tests.faults.observers import Died
from tests.faults.rig import Killed, Rig
from tests.faults.steps import watching

SIZE = 2
HOSTS = st.integers(0, SIZE - 1)
MARKS = st.sampled_from(["stock", "alpha", "bravo"])
CHECKS = {"logs": {"timeout": 0.001}, "output": False, "prefix_cache": False, "performance": False}


class Week(RuleBasedStateMachine):
    steps = 0

    def __init__(self):
        super().__init__()
        self.exits = ExitStack()
        shm = "/dev/shm" if Path("/dev/shm").is_dir() else None
        folder = Path(self.exits.enter_context(tempfile.TemporaryDirectory(dir=shm)))
        self.rig = Rig(folder, SIZE, clustered=False, kind=TwoInstalls)
        self.machines, self.hosts = self.rig.machines, [*self.rig.hosts.values()]
        for port, host in enumerate(self.hosts, start=1):
            host["vllm_url"] = f"http://127.0.0.1:{port}"
        for machine in self.machines:
            machine.server.tells_its_age = True
        self.rig.write_inventory()
        self.exits.enter_context(self.rig.wired())
        self.exits.enter_context(answering(self.machines))
        self.numbers = itertools.count()
        self.marks = {"stock": "stock"}
        """By release id."""
        assert self.run("alpha").exit_code == 0

    def teardown(self):
        """Whatever has happened, one rollout mends the fleet, and the originals are all there."""
        with self.exits:
            assert self.run("stock", no_way_back=True).exit_code == 0
            assert self.rig.serves() == ["stock"] * SIZE

    def run(self, mark, at_commit=None, on_failure="rollback", **options):
        def observe(event):
            if at_commit and (event.kind, event.tag) == ("step", "commit"):
                at_commit(event.hosts[0])

        confirm = [f"serving {mark}"]
        toy.want(
            self.rig.project, mark, confirm=confirm, checks=CHECKS, serial=1, on_failure=on_failure
        )
        for host in api.plan(self.rig.selection).hosts.values():
            self.marks[host.target] = mark
        report = api.rollout(self.rig.selection, yes=True, observer=observe, **options)
        self.marks |= {host.target: mark for host in report.hosts.values()}
        return report

    def running(self):
        return [it.serves() and (it.serves(), *it.server.launch()) for it in self.machines]

    def undone(self):
        """What each host may serve after an undo: what it does, or what a reinstall took away."""
        return [
            {now, (self.marks[machine.store.load().release.id], *now[1:])}
            for machine, now in zip(self.machines, self.running(), strict=True)
        ]

    def wanted(self, mark, host):
        service = host["vllm_service"]
        return mark, Path(host["vllm_python"]).name, service["command"], host.get("vllm_api_key")

    @rule(mark=MARKS, failing=st.none() | HOSTS, halt=st.booleans())
    def roll_out(self, mark, failing, halt):
        def fail(host):
            if host == f"rank{failing}":
                raise api.SparkctlError("a check failed")

        before = self.undone()
        report = self.run(mark, fail, "halt" if halt else "rollback")
        assert report.exit_code in (0, 1), report.hosts
        for n, host in enumerate(report.hosts.values()):
            is_done = host.outcome in ("committed", "unchanged")
            allowed = {self.wanted(mark, self.hosts[n])} if is_done else before[n]
            assert self.running()[n] in allowed
        if report.exit_code == 0:
            assert api.verify(self.rig.selection).exit_code == 0

    @rule(only=st.none() | HOSTS)
    def roll_back(self, only):
        before, hosts = self.running(), None if only is None else f"rank{only}"
        report = api.rollback(replace(self.rig.selection, hosts=hosts))
        assert report.exit_code in (0, 1), report.hosts
        for n, host in enumerate(self.hosts):
            if getattr(report.hosts.get(f"rank{n}"), "outcome", "") == "committed":
                assert self.running()[n][3] == host.get("vllm_api_key")
            else:
                assert self.running()[n] == before[n]

    @rule(mark=MARKS, n=HOSTS)
    def kill_the_controller(self, mark, n):
        def die(host):
            if host == f"rank{n}":
                raise Died

        before = self.undone()
        try:
            self.run(mark, die)
        except Died:
            for machine in self.machines:
                machine.let_the_guard_act()
            assert all(self.running()[later] in before[later] for later in range(n, SIZE))

    @rule(mark=MARKS, n=HOSTS, position=st.integers(0, 120))
    def cut_the_power(self, mark, n, position):
        machine, steps = self.machines[n], itertools.count()

        def before_step(_):
            if next(steps) >= position:
                machine.reachable = False
                raise Killed

        with watching(machine.folder / "disk", before_step):
            self.run(mark)
        machine.reachable = True
        self.reboot(n)

    @rule(n=HOSTS)
    def reboot(self, n):
        self.machines[n].boot()
        self.machines[n].let_the_guard_act()

    @rule(n=HOSTS, install=st.integers(0, 1), command=st.sampled_from(["one", "two"]))
    def edit_the_inventory(self, n, install, command):
        self.hosts[n]["vllm_python"] = str(self.machines[n].installs[install])
        self.hosts[n]["vllm_service"]["command"] = command
        self.rig.write_inventory()

    @rule(n=HOSTS)
    def rotate_the_key(self, n):
        key = self.hosts[n]["vllm_api_key"] = f"secret-key-{next(self.numbers)}"
        self.hosts[n]["vllm_service"]["env"] = {"VLLM_API_KEY": key}
        self.rig.write_inventory()

    @rule(n=HOSTS)
    def rotate_the_log(self, n):
        self.machines[n].server.log.clear()

    @rule(n=HOSTS, install=st.integers(0, 1))
    def reinstall(self, n, install):
        self.machines[n].server.run_for_a_minute()
        site = self.machines[n].installs[install]
        shutil.rmtree(site / "vllm")
        toy.build(site, version=("0.29.0", "0.30.0")[install])

    @invariant()
    def status_is_true(self):
        Week.steps += 1
        found = api.status(self.rig.selection).found.values()
        for machine, status in zip(self.machines, found, strict=True):
            assert (status.running, status.needs_attention) == (True, False), status
            expected = self.marks.get(status.release, "stock")
            assert machine.serves() == expected or (status.drift and machine.serves() == "stock")
            launch = machine.store.load().release.launch
            stored = Path(launch.vllm_python).name, launch.service.command
            assert machine.server.launch()[:2] == stored


def play_weeks(weeks, steps):
    """Returns how many steps were made."""
    Week.steps = 0
    seeded = settings(
        max_examples=weeks,
        stateful_step_count=steps,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],  # shrinking takes minutes
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Week, settings=seeded)
    return Week.steps
