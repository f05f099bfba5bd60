"""Output that has nowhere to go is no bug, and never hides what became of the hosts."""

import fcntl
import os
import pty
import signal
import subprocess
import sys

import pytest

from sparkctl.cli.views.run import interrupt_on
from tests.support.lab import wait_for
from tests.support.standin import HARMLESS


def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    return writer


def closed_terminal():
    screen, terminal = pty.openpty()
    os.close(screen)
    return terminal


def full_disk():
    return os.open("/dev/full", os.O_WRONLY)


def run(arguments, stream, opener, cwd=None):
    # An unbuffered stream would leave nothing for Python's last flush to fail on.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with open(opener(), "wb") as lost:
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream: lost}
        argv = [sys.executable, "-m", "sparkctl", *arguments.split()]
        return subprocess.run(argv, cwd=cwd, env=env, text=True, **streams)


@pytest.mark.slow
@pytest.mark.parametrize("opener", [closed_terminal, full_disk])
def test_lost_progress_changes_no_exit_code(lab, opener):
    lab.add()
    lab.want(HARMLESS)
    ended = run("rollout", "stderr", opener, lab.project)
    assert (ended.returncode, ended.stdout[:15]) == (0, "box1: committed")
    assert run("rollout missing", "stderr", opener, lab.project).returncode == 2


@pytest.mark.parametrize("arguments", ["hosts -i box, --json", "schema playbook"])
def test_a_lost_answer_is_an_error_unless_its_reader_left(arguments):
    ended = run(arguments, "stdout", full_disk)
    complaint = "error: the result can't be printed: No space left on device\n"
    assert (ended.returncode, ended.stderr) == (1, complaint)
    ended = run(arguments, "stdout", closed_pipe)
    assert (ended.returncode, ended.stderr) == (0, "")


@pytest.mark.parametrize("closing", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_a_closed_stream_is_as_good_as_dev_null(lab, closing):
    lab.add()
    lab.want()
    for arguments, code in (("plan", 0), ("plan missing", 2)):
        line = f"{sys.executable} -m sparkctl {arguments} {closing}"
        assert subprocess.run(line, shell=True, cwd=lab.project).returncode == code


def test_a_run_ends_while_nobody_reads_its_progress(lab):
    lab.add()
    lab.want(HARMLESS, checks=False)
    reader, writer = os.pipe()
    os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
    argv = [sys.executable, "-m", "sparkctl", "rollout", "-v"]
    with subprocess.Popen(argv, cwd=lab.project, stderr=writer) as rollout:
        os.close(writer)
        with open(reader, "rb") as progress:
            wait_for(lambda: list(lab.project.glob(".sparkctl/runs/*-changed-*")))
            assert b"box1: committed" in progress.read()
    assert rollout.returncode == 0


def test_only_the_first_of_two_signals_interrupts():
    former = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    interruptions = 0
    try:
        interrupt_on(signal.SIGHUP)
        for _ in range(2):
            try:
                signal.raise_signal(signal.SIGHUP)
            except KeyboardInterrupt:
                interruptions += 1
    finally:
        signal.signal(signal.SIGHUP, former)
    assert interruptions == 1


# Each hang-up comes after the run: as its result is printed, and as Python shuts down.
LATE_HANG_UPS = """
import builtins, signal
from sparkctl.cli.app import main
from sparkctl.cli.views import run

def hang_up(*_, send=signal.raise_signal, number=signal.SIGHUP):
    send(number)

signal.signal(signal.SIGHUP, signal.SIG_DFL)
run.print_report = hang_up
builtins.late = type("Late", (), {"__del__": hang_up})()
main()
"""


def test_a_hang_up_after_the_run_changes_no_exit_code(lab):
    lab.add()
    lab.want()
    ended = subprocess.run([sys.executable, "-c", LATE_HANG_UPS, "plan"], cwd=lab.project)
    assert ended.returncode == 0
