"""A server that sparkctl runs comes back by itself. benchmarks/boot.py has real boots."""

import json
import shutil
import socket
import subprocess
from dataclasses import replace

import pytest

from sparkctl.agent import boot, procfs, supervisor
from sparkctl.agent.lease import Claim, LeaseFile
from sparkctl.agent.services import jobs
from sparkctl.agent.settings import Launch, ManagedSettings
from sparkctl.agent.state import Change, Pending, Record, Release, State
from sparkctl.agent.store import Store, locked
from sparkctl.agent.supervisor import PAUSES, Supervisor
from sparkctl.agent.transaction import Transaction
from tests.services.waiting import eventually
from tests.support import standin


class Watched:
    """A supervisor that takes its steps when told, by a clock of our own."""

    def __init__(self, folder, install, port, monkeypatch):
        self.store, self.now = Store(folder), 1.0
        self.launch = Launch(
            vllm_python=str(install.python),
            url=f"http://127.0.0.1:{port}",
            args={"port": ("--port", str(port))},
        )
        self.transaction = Transaction(self.store)
        monkeypatch.setattr(supervisor, "uptime", lambda: self.now)
        monkeypatch.setattr(supervisor, "POLL_SECONDS", 0.05)
        self.store.create()
        self.commit()
        self.supervisor = Supervisor(self.transaction)

    def commit(self, **settings):
        service = ManagedSettings(kind="managed", stop_timeout=0, memory_timeout=0, **settings)
        release = Release("one", launch=replace(self.launch, service=service))
        fields = {"id": "1", "action": "rollout", "by": "a test", "identity": "", "previous": None}
        self.store.save(State(history=(Record(Change(release=release, moves=(), **fields), 0),)))

    def starts_after(self, seconds):
        """How many there have been, once it has looked now and that much later."""
        for _ in range(2):
            assert self.supervisor.step()
            self.now += seconds
        latest = jobs.Job(self.store.folder).latest()
        return latest.number if latest else 0

    def says(self):
        return supervisor.describe(self.store.folder, self.store.load())


@pytest.fixture
def watched(folder, install, port, monkeypatch):
    watched = Watched(folder, install, port, monkeypatch)
    yield watched
    watched.transaction.stop()


def test_restarts_are_spaced_and_end(watched):
    watched.commit(env={"STANDIN_CRASH": "1"})
    assert watched.starts_after(0) == 1
    for count, pause in enumerate(PAUSES[1:], 1):
        assert watched.starts_after(pause / 2 - 0.1) == count
        assert f"restart {count + 1} of {len(PAUSES)} is due" in watched.says()
        assert watched.starts_after(0.5) == count + 1
    watched.supervisor = Supervisor(watched.transaction)
    assert watched.starts_after(10**6) == len(PAUSES)
    assert "gave up after 5 restarts" in watched.says()


@pytest.mark.parametrize("cure", ["steady service", "a start by hand", "a boot", None])
def test_what_begins_the_count_anew(watched, cure, monkeypatch):
    watched.starts_after(supervisor.STEADY_SECONDS / 4)
    if cure == "steady service":
        watched.starts_after(supervisor.STEADY_SECONDS)
    elif cure == "a start by hand":
        watched.transaction.stop()
        watched.transaction.start()
    elif cure == "a boot":
        monkeypatch.setattr(supervisor, "boot_id", lambda: "another")
        watched.supervisor = Supervisor(watched.transaction)
    before = watched.starts_after(0)
    watched.transaction.stop()
    assert watched.starts_after(0) == before + bool(cure)


def test_it_holds_still_under_a_lease_and_after_a_stop(watched):
    leases, claim = LeaseFile(watched.store.folder), Claim("attempt", "a test", 900)
    leases.take(claim)
    assert watched.starts_after(1000) == 0
    watched.store.save(replace(watched.store.load(), stopped=True))
    leases.release(claim)
    assert watched.starts_after(1000) == 0
    assert watched.says() is None


def test_it_waits_while_another_server_of_the_machine_loads(watched):
    with locked(watched.store.folder.parent, 0):
        assert watched.starts_after(1000) == 0
    assert watched.starts_after(0) == 1


def test_a_rank_starts_by_itself_unless_its_rollout_was_cut_short(watched):
    headless = {"headless": ("--headless",)}
    watched.launch = replace(watched.launch, args=headless, listens=False, clustered=True)
    watched.commit()
    state = watched.store.load()
    change = replace(state.committed.change, id="2", cluster="pair", was_running=True)
    watched.store.begin(state, Pending(change, "attempt", "an earlier boot", 0))
    watched.store.enter("restored")
    assert watched.starts_after(1000) == 0
    watched.store.abandon(state)
    assert watched.starts_after(0) == 1


@pytest.mark.parametrize(("connected_for", "starts"), [(60, 2), (0, 1)], ids=["a rank", "a scan"])
def test_a_rank_restarts_when_another_has_gone(watched, connected_for, starts):
    with socket.create_server(("127.0.0.1", 0)) as master:
        port = master.getsockname()[1]
        flags = {"headless": ("--headless",), "master-port": ("--master-port", str(port))}
        watched.launch = replace(watched.launch, args=flags, listens=False, clustered=True)
        watched.commit()
        with socket.create_connection(master.getsockname()), master.accept()[0]:
            assert watched.starts_after(connected_for) == 1
            assert watched.starts_after(0) == 1
        watched.supervisor.step()
        assert watched.starts_after(PAUSES[1]) == starts


def test_it_ends_when_the_release_does_not_want_it(watched):
    watched.launch = replace(watched.launch, boot=False)
    watched.commit()
    assert not watched.supervisor.step()


def test_a_crontab_keeps_its_other_lines(tmp_path, monkeypatch):
    table, script = tmp_path / "table", tmp_path / "it's here/supervisor"
    stub = f'if [ "$1" = -l ]; then cat {table}; else cat >{table}; fi'
    (tmp_path / "crontab").write_text(f"#!/bin/sh\n{stub}\n")
    (tmp_path / "crontab").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    monkeypatch.setattr(boot.os, "sync", lambda: None)
    with pytest.raises(boot.AgentError, match="`crontab -l` failed"):
        boot.CronEntry(script).add()
    table.write_bytes(b"# caf\xe9\n@daily backup")
    script.parent.mkdir()
    script.write_text("echo ran")
    for _ in range(2):
        boot.CronEntry(script).add()
    [line] = table.read_bytes().splitlines()[2:]
    assert subprocess.check_output(line.removeprefix(b"@reboot "), shell=True) == b"ran\n"
    boot.CronEntry(script).remove()
    assert table.read_bytes() == b"# caf\xe9\n@daily backup\n"


# Through the command


def supervisors(box):
    copy = str(box.state_folder / "agent-")
    return [each for each in procfs.processes() if each.link("fd/0").startswith(copy)]


@pytest.fixture
def box(lab):
    if boot.UnitEntry.is_offered() or boot.CronEntry.is_offered():
        pytest.skip("this would write a boot entry on the machine that runs the tests")
    box = lab.add(vllm_service=None, vllm_boot=True)
    (box.folder / "model").mkdir()
    lab.want(standin.marking("alpha"), model=str(box.folder / "model"))
    assert "but not after a reboot" in lab.run("rollout", "--yes", "--json").stdout
    return box


def comes_back(box):
    before = box.pid()
    procfs.find(before).send(9)
    return eventually(lambda: (box.loaded() or {"pid": before})["pid"] != before)


def test_a_crash_is_mended_until_the_owner_stops_the_server(lab, box):
    assert comes_back(box)
    assert box.marks() == {"alpha"}
    assert "reboot" not in lab.run("rollout", "--json").stdout
    lab.run("stop")
    assert "stopped" in lab.run("status").stdout
    assert not box.loaded()
    lab.run("start")
    eventually(lambda: len(supervisors(box)) == 1)
    lab.run("stop", "--remove")
    eventually(lambda: not supervisors(box))


def test_after_a_power_cut_it_undoes_the_rollout_and_then_ends_with_its_folder(lab, box):
    unprovable = standin.marking("omega") | {"confirm": ["never logged"]}
    checks = {"performance": False, "logs": {"timeout": 900}}
    lab.want(unprovable, model=str(box.folder / "model"), checks=checks, confirm_timeout=900)
    lab.launch("rollout", "--yes")
    eventually(lambda: set((box.loaded() or {}).get("marks", ())) == {"omega"}, 90)
    lab.close()
    (box.state_folder / "lease.json").unlink()
    with subprocess.Popen([box.state_folder / "supervisor"], env={}) as at_boot:
        try:
            assert box.marks() == {"alpha"}
            eventually(
                lambda: not json.loads((box.state_folder / "state.json").read_text())["pending"]
            )
        finally:
            shutil.rmtree(box.state_folder, ignore_errors=True)
        assert at_boot.wait(60) == 0
