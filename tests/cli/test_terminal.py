import contextlib
import os
import pty
import re
import subprocess
import sys

import pytest
import typer.main
from typer.testing import CliRunner

from sparkctl.cli.app import app
from tests.support import standin
from tests.support.terminal import Terminal

COLOUR = re.compile(r"\x1b\[(\d+;)*(3\d|4\d|9\d|10\d)(;\d+)*m")
SPARKCTL = [sys.executable, "-m", "sparkctl"]
FAILING = [*SPARKCTL, "hosts"]


def on_a_terminal(argv, **variables):
    screen, terminal = pty.openpty()
    env = {"TERM": "xterm-256color", "HOME": os.environ["HOME"], **variables}
    output = b""
    with subprocess.Popen(argv, stdin=terminal, stdout=terminal, stderr=terminal, env=env):
        os.close(terminal)
        with contextlib.suppress(OSError):  # Linux ends a terminal's output with EIO
            while chunk := os.read(screen, 4096):
                output += chunk
    os.close(screen)
    return output.decode()


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_no_color(no_color, coloured):
    output = on_a_terminal(FAILING, NO_COLOR=no_color)
    assert "there is no inventory" in output
    assert bool(COLOUR.search(output)) is coloured


def imported_by(*arguments, cwd=None):
    argv = [sys.executable, "-X", "importtime", "-m", "sparkctl", *arguments]
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True, check=True)
    imported = {line.split()[-1] for line in done.stderr.splitlines() if line}
    assert "typer" in imported
    return imported


def test_help_imports_nothing_heavy():
    heavy = {"fabric", "jinja2", "paramiko", "pydantic", "rich.console", "yaml"}
    assert not imported_by("--help") & heavy


@pytest.mark.slow
def test_a_pipe_needs_no_library_for_terminals_or_pages(lab, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    lab.add()
    lab.want(standin.HARMLESS, checks=False)
    for command in ("rollout", "status", "history"):
        imported = imported_by(command, cwd=lab.project)
        assert not imported & {"jinja2", "pygments", "rich"}, command


def paths_to_commands(command, *path):
    yield path
    for name, below in getattr(command, "commands", {}).items():
        yield from paths_to_commands(below, *path, name)


def test_help_is_whole_in_80_columns():
    for path in paths_to_commands(typer.main.get_command(app)):
        shown = CliRunner().invoke(app, [*path, "--help"], terminal_width=78).output
        usage, _, rest = shown.partition("\n\n")
        assert usage.startswith("Usage:")
        assert "[[" not in usage
        assert not re.search(r"\w,?\.\.\.$", rest, re.MULTILINE), shown


@pytest.mark.slow
@pytest.mark.parametrize("command", ["patchset list", "init", "history"])
def test_no_word_is_split_at_the_edge_of_a_terminal(lab, command):
    if command == "history":
        lab.add()
        lab.serve(standin.marking("alpha", name="a-patch-set-with-a-long-name"))
    argv = [*SPARKCTL, *command.split()]
    with contextlib.closing(Terminal(argv, lab.project, columns=80)) as shell:
        assert shell.finish() == 0
    lines = re.sub(r"\x1b\[[\d;]*m", "", shell.written.decode()).splitlines()
    assert len(lines) > 2
    assert [line for line in lines if len(line) > 80 and len(line.split()) > 1] == []
