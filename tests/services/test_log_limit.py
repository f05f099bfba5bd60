"""A server's log is bounded, and nothing that happens to it harms the server."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from sparkctl.agent import procfs
from sparkctl.agent.services import free_space, jobs, log_writer
from tests.services.waiting import eventually
from tests.support.needs import need

TICKING = "while echo tick; do sleep 0.02; done; exit 9"


def size_of(folder):
    return sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir())


def ticks_on(service):
    before = len(service.search_log(["tick"], 10**6)["tick"])
    eventually(lambda: len(service.search_log(["tick"], 10**6)["tick"]) > before + 2)
    return service.status().running


def test_a_gigabyte_leaves_its_beginning_and_its_end(process_service, folder):
    flood = f"yes {'x' * 99} | head -c 1000000000"
    service = process_service(f"echo fix engaged; {flood}; echo the cause; exit 1")
    service.start()
    eventually(lambda: not jobs.Job(folder).runs(), 120)
    assert service.log_tail(1) == ["the cause"]
    assert service.search_log(["engaged"], 1) == {"engaged": ["fix engaged"]}
    assert size_of(folder) <= 3 * log_writer.PART_BYTES + 1000


def test_output_without_newlines_is_bounded_too(tmp_path, monkeypatch):
    monkeypatch.setattr(log_writer, "PART_BYTES", 100)
    monkeypatch.setattr(log_writer, "SMALL_PART_BYTES", 100)
    log = log_writer.Log(str(tmp_path / "log"))
    for _ in range(50):
        log.write(b"x" * 30)
    assert size_of(tmp_path) <= 300


@pytest.mark.parametrize("mishap", ["deleted", "folder deleted", "rotated", "truncated"])
def test_a_lost_log_loses_no_server(process_service, folder, mishap):
    service = process_service(TICKING)
    service.start()
    first, log = service.status(), (folder / "logs/latest").resolve()
    {
        "deleted": log.unlink,
        "folder deleted": lambda: shutil.rmtree(log.parent, ignore_errors=True),
        "rotated": lambda: log.rename(folder / "elsewhere"),
        "truncated": lambda: os.truncate(log, 0),
    }[mishap]()
    assert service.status().start_id == first.start_id
    assert ticks_on(service)
    service.stop()
    assert not jobs.Job(folder).latest().members()


def test_a_server_outlives_its_logs_writer(process_service, folder, tmp_path):
    service = process_service(f"while echo tick; do echo >>{tmp_path}/count; sleep 0.02; done")
    service.start()
    assert ticks_on(service)
    log = str(jobs.Job(folder).latest().log_path)
    for process in procfs.processes():
        if process.environment().get(log_writer.PATH_VARIABLE) == log and process.name != "sh":
            process.send(signal.SIGKILL)
    before = (tmp_path / "count").stat().st_size
    eventually(lambda: (tmp_path / "count").stat().st_size > before + 5)
    assert service.status().running


def test_a_server_that_format_1_started_is_known_by_its_log(process_service, folder):
    with subprocess.Popen(["sleep", "60"], start_new_session=True) as server:
        start = jobs.Start(folder, 7, procfs.find(server.pid), procfs.boot_id())
        start.log_path.parent.mkdir(parents=True)
        start.log_path.write_text("as it was\n")
        assert process_service().status().start_id == start.id
        assert process_service().log_tail(1) == ["as it was"]
        process_service().stop()
    assert server.returncode == -signal.SIGTERM


def test_freeing_space_drops_the_logs_of_earlier_starts_first(process_service, folder):
    for line in ("echo old", "echo new; sleep 60"):
        service = process_service(line)
        service.stop()
        service.start()
        eventually(lambda: service.log_tail(1))  # noqa: B023
    free_space(folder)
    assert [path.read_text() for path in folder.glob("logs/*.log")] == ["new\n"]
    assert service.status().running


ON_A_SMALL_DISK = """
import os, pathlib, shutil, sys, time
from sparkctl.agent.services import free_space, make_service
from sparkctl.agent.settings import Launch, ProcessSettings

disk = pathlib.Path(sys.argv[1])

def run(line):
    settings = ProcessSettings(kind="process", command=line)
    service = make_service(Launch(service=settings, listens=False), disk / "state")
    service.start()
    while service.status().running:
        time.sleep(0.02)
    print(service.status().detail, service.log_tail(1))

run("yes | head -c 20000000 && echo end")
print(shutil.disk_usage(disk).free > 0)
os.system(f"cat /dev/zero >{disk}/filler 2>/dev/null")
run("yes | head -c 20000000 && exit 7")
free_space(disk / "state")
run("echo room again")
"""


def test_a_full_disk_neither_blocks_nor_kills_a_server(tmp_path):
    unshare = ["unshare", "--map-root-user", "--mount"]
    need(not subprocess.call([*unshare, "true"]), "a small disk takes a mount namespace")
    script = 'mount -t tmpfs -o size=1m tmpfs "$1" && exec "$2" -c "$3" "$1"'
    argv = [*unshare, "sh", "-c", script, "sh", tmp_path, sys.executable, ON_A_SMALL_DISK]
    said = subprocess.run(argv, capture_output=True, text=True, timeout=120)
    assert said.stdout.splitlines() == [
        "exited with code 0 ['end']",
        "True",
        "exited with code 7 []",
        "exited with code 0 ['room again']",
    ], said.stderr
