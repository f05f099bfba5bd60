import os
import signal
import subprocess
import sys

import pytest

from sparkctl.errors import Refused
from sparkctl.sandbox import host, processes

# After SIGTERM it is still there but shows no variables, like any process while it ends.
LINGERER = """
import os, signal
signal.signal(signal.SIGTERM, lambda *_: os.execve("/bin/cat", ["cat"], {}))
print(flush=True)
input()
"""


def test_a_port_is_given_out_once_though_nothing_listens_on_it(monkeypatch):
    port = host.unused_port()
    monkeypatch.setattr(host, "_PORTS", [port])
    with pytest.raises(Refused, match="no free port"):
        host.unused_port()
    asking = f"from sparkctl.sandbox import host; host._PORTS = [{port}]; host.unused_port()"
    other = subprocess.run([sys.executable, "-c", asking], capture_output=True, text=True)
    assert "no free port" in other.stderr


def test_stopping_outlasts_a_process_that_no_longer_shows_its_mark(tmp_path, monkeypatch):
    monkeypatch.setitem(processes._SECONDS_AFTER, signal.SIGTERM, 0.5)
    argv, pipe = [sys.executable, "-c", LINGERER], subprocess.PIPE
    env = os.environ | processes.mark(tmp_path)
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, env=env) as lingerer:
        lingerer.stdout.readline()
        assert processes.stop_marked(tmp_path) == 1
        assert lingerer.poll() == -signal.SIGKILL
