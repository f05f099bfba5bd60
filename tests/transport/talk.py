"""Short ways to run a program through a pipe."""

import time
from contextlib import closing
from pathlib import Path

import pytest

from sparkctl.transport import open_pipe
from sparkctl.transport.pipe import Unreachable


def read_to_end(pipe):
    """All the output, and the error that ended it."""
    output = b""
    while True:
        try:
            output += pipe.receive()
        except Unreachable as end:
            return output, end


def run(endpoint, *argv):
    with closing(open_pipe(endpoint, argv)) as pipe:
        return read_to_end(pipe)[0].decode()


def logs_in(endpoint):
    return run(endpoint, "echo", "in") == "in\n"


def refusal(endpoint):
    with pytest.raises(Unreachable) as caught:
        open_pipe(endpoint, ["true"]).close()
    return caught.value


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def command_lines_with(text):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            line = path.read_bytes().decode(errors="replace")
        except OSError:
            continue
        if text in line:
            found.append(line)
    return found
