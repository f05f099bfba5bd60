"""What a person sees, in a real pseudo-terminal."""

import os
import re
import subprocess
import sys

import pytest
from rich.console import Console

from sparkctl import api
from sparkctl.cli.views.live import Board
from sparkctl.cli.views.report import show_report
from sparkctl.sandbox import processes
from tests.report.samples import FORMAT_1, fleet
from tests.support.lab import wait_for
from tests.support.standin import CRASH, marking
from tests.support.terminal import Terminal

SPARKCTL = [sys.executable, "-m", "sparkctl"]
CTRL_C, CTRL_D, CTRL_Q, CTRL_S = "\x03", "\x04", "\x11", "\x13"
ALPHA = marking("alpha")


@pytest.fixture
def terminal(lab):
    opened = []

    def run(*arguments, env=None, **size):
        env = processes.mark(lab.folder) | (env or {})
        opened.append(Terminal([*SPARKCTL, *arguments], lab.project, env=env, **size))
        return opened[-1]

    yield run
    for each in opened:
        each.close()


def colours(shell):
    return {cell.fg for row in shell.screen.buffer.values() for cell in row.values()} - {"default"}


def set_load_time(lab, seconds):
    for box in lab.boxes:
        box.variables["vllm_service"]["env"]["STANDIN_START_SECONDS"] = str(seconds)
    lab.write_inventory()


@pytest.mark.parametrize("columns", [40, 80])
def test_a_report_wraps_between_words_and_loses_none(terminal, columns):
    shell = terminal("runs", FORMAT_1, columns=columns, rows=80)
    assert shell.finish() == 0
    words = " ".join(shell.text.split())
    for verdict in api.load_run(str(FORMAT_1)).hosts["box1"].checks:
        assert verdict.summary in words
    assert re.search(r"KV capacity:? 65,536 tokens (-> )?65,536 tokens", words)
    assert colours(shell) == {"red", "green", "brown"}


def test_a_pipe_gets_whole_lines_and_a_fleet_fits_a_screen(capsys):
    report = fleet(64)
    for host in report.hosts.values():
        host.diff = ""
    show_report(report, verbose=0)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) < 40
    assert lines[0].startswith("63 hosts: committed")
    assert all(any(name in line for line in lines) for name in report.hosts)
    assert any(report.hosts["spark64"].checks[1].summary in line for line in lines)


def test_the_live_table_fits_a_small_terminal_and_puts_trouble_first():
    board = Board(Console(width=40, height=12))
    for n in range(64):
        board.follow(api.Event(0, (f"spark{n:02}",), "step", "planning", "plan"))
    board.follow(api.Event(0, ("spark50",), "step", "staging", "stage"))
    board.follow(api.Event(0, ("spark50",), "failure", "[red]漢字\x1b[2J" * 20, "check"))
    board.follow(api.Event(0, ("spark50",), "step", "waiting", "undo"))
    lines = board.render().split()
    assert len(lines) < 12
    assert max(line.cell_len for line in lines) < 40
    assert "spark50  rolling back: waiting" in lines[0].plain
    assert lines[1].plain.startswith("    [red]漢字\\x1b[2J")
    assert (lines[2].plain, lines[-1].plain) == (
        "  spark00  waiting for its turn",
        "  and 56 more hosts",
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "env", [{"NO_COLOR": "1"}, {"TERM": "dumb"}, {"PYTHONIOENCODING": "ascii"}]
)
def test_plainer_terminals(lab, terminal, env):
    lab.add()
    lab.want(CRASH)
    shell = terminal("rollout", env=env)
    assert shell.finish() == 1
    assert "AttributeError" in shell.text
    assert bool(colours(shell)) == ("PYTHONIOENCODING" in env)
    assert (b"\x1b" in shell.written) == ("TERM" not in env)
    assert not re.search(rb"\\u[0-9a-f]{4}", shell.written)


@pytest.mark.slow
def test_the_removal_prompt(lab, terminal):
    first, _ = lab.add(), lab.add()
    lab.serve(ALPHA)
    lab.want(serial=0)
    question = [
        "The playbook no longer lists alpha, which is on box1, box2.",
        "Remove it, and restart? [y/N]",
    ]
    for keys, exit_code, title, mark in [
        ("\n", 1, "box1, box2: refused", "alpha"),
        (CTRL_D, 1, "box1, box2: refused", "alpha"),
        (CTRL_C, 130, "box1, box2: untouched", "alpha"),
        ("Y\n", 0, "box1", "stock"),
    ]:
        shell = terminal("rollout")
        shell.wait_for("[y/N]")
        shell.type(keys)
        assert (shell.finish(), first.marks()) == (exit_code, {mark})
        assert all(map(str.startswith, shell.lines, [*question, title])), shell.text
        assert "lapses" not in shell.text


@pytest.mark.slow
def test_ctrl_c_once_undoes_in_view_and_twice_leaves_with_a_record_and_a_page(lab, terminal):
    lab.add()
    lab.add()
    lab.serve()
    set_load_time(lab, 3600)
    lab.want(ALPHA)
    shell = terminal("rollout", "--report", "page.html")
    shell.wait_for("box1  waiting for the model to load")
    shell.wait_for("box2  waiting for its turn")
    shell.type(CTRL_C)
    shell.wait_for("Ctrl-C again")
    shell.wait_for("box1  rolling back: waiting for the model")
    shell.type(CTRL_C)
    assert shell.finish() == 130
    assert "rollout: 1 pending, 1 untouched" in shell.text
    assert "waiting for" not in shell.text
    assert not shell.screen.cursor.hidden
    assert api.load_run(project=lab.project).exit_code == 130
    assert "Rollout was interrupted" in (lab.project / "page.html").read_text()


@pytest.mark.slow
def test_a_terminal_that_is_paused_holds_up_no_host(lab, terminal):
    lab.add()
    lab.want(ALPHA)
    shell = terminal("rollout")
    shell.type(CTRL_S)
    wait_for(lambda: list(lab.project.glob(".sparkctl/runs/*-changed-*")))
    shell.type(CTRL_Q)
    assert shell.finish() == 0
    assert "box1: committed" in shell.text


@pytest.mark.slow
def test_a_terminal_that_is_closed_leaves_a_record(lab, terminal):
    lab.add()
    set_load_time(lab, 3600)
    lab.want(ALPHA)
    shell = terminal("rollout", "--report", "page.html")
    shell.wait_for("waiting for the model to load")
    shell.hang_up()
    assert shell.process.wait() == 130
    assert api.load_run(project=lab.project).hosts["box1"].outcome == "rolled-back"
    assert "Rollout was interrupted" in (lab.project / "page.html").read_text()


@pytest.mark.slow
def test_output_to_a_full_disk_changes_no_exit_code(lab):
    lab.add()
    lab.want(ALPHA)
    with open("/dev/full", "w") as full:
        ended = subprocess.run(
            [*SPARKCTL, "rollout"], cwd=lab.project, stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert ended.returncode == 0
    assert ended.stderr.endswith("the result can't be printed: No space left on device\n")


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_stops_no_rollout_and_changes_no_exit_code(lab, flags):
    box = lab.add()
    lab.want(ALPHA)
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed:
        ended = subprocess.run(
            [*SPARKCTL, "rollout", *flags], cwd=lab.project, stdout=closed, stderr=closed
        )
    assert (ended.returncode, box.marks()) == (0, {"alpha"})
