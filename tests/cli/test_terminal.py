import contextlib
import os
import pty
import re
import subprocess
import sys

import pytest

COLOUR = re.compile(r"\x1b\[(\d+;)*(3\d|4\d|9\d|10\d)(;\d+)*m")
FAILING = [sys.executable, "-m", "sparkctl", "hosts"]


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


def test_help_imports_nothing_heavy():
    argv = [sys.executable, "-X", "importtime", "-m", "sparkctl", "--help"]
    done = subprocess.run(argv, capture_output=True, text=True, check=True)
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"fabric", "jinja2", "paramiko", "pydantic", "rich.console", "yaml"}
