"""The client, against hosts that say too much, the wrong thing or nothing."""

import json
import subprocess
import sys
import threading
import time
from contextlib import closing
from itertools import chain, repeat

import pytest

from sparkctl.agent import loader, wire
from sparkctl.agent.host import Host
from sparkctl.errors import SparkctlError
from sparkctl.transport import open_pipe
from sparkctl.transport.bundle import bundle
from sparkctl.transport.client import Client
from sparkctl.transport.pipe import Unreachable

GREETING = wire.GREETING + b"\n"
MEBIBYTE = b"x" * (1 << 20)


class Scripted:
    """Says its chunks once the request has come, and then nothing."""

    def __init__(self, chunks):
        self._chunks = iter(chunks)
        self._asked, self._closed = threading.Event(), threading.Event()

    def send(self, data):
        if data.startswith(b"{"):
            self._asked.set()

    def receive(self):
        self._asked.wait()
        if chunk := next(self._chunks, None):
            return chunk
        self._closed.wait()
        raise Unreachable("closed")

    def close(self):
        self._closed.set()


def ask(chunks, silence=60, patience=60):
    with closing(Client(Scripted(chunks), silence=silence)) as client:
        return client.result(Host.log_tail, client.send(Host.log_tail, 5), patience)


def reply(**fields):
    return json.dumps({"id": 0, **fields}).encode() + b"\n"


@pytest.mark.parametrize(
    ("chunks", "told"),
    [
        (repeat(MEBIBYTE + b"\n"), "login shell prints without end"),
        (chain([GREETING], repeat(MEBIBYTE)), "a line of over 128 MiB"),
        ([GREETING, b"Segmentation fault\n"], "not a reply"),
        ([GREETING, b"[" * 100_000 + b"\n"], "not a reply"),
        ([GREETING, reply(id=7, result=[])], "not a reply"),
        ([GREETING, reply(result=[1])], "malformed reply to `log_tail`: expected str, got int"),
    ],
    ids=["endless login", "endless line", "no JSON", "deep JSON", "unasked", "wrong type"],
)
def test_what_is_no_reply_ends_the_call_with_its_cause(chunks, told):
    with pytest.raises(SparkctlError, match=told):
        ask(chunks)


def test_a_dead_peer_is_noticed():
    with pytest.raises(Unreachable, match="gone silent"):
        ask([GREETING], silence=0.1)


def test_a_step_that_never_ends_has_a_deadline():
    with pytest.raises(Unreachable, match="did not finish `log_tail`"):
        ask([GREETING], patience=0.1)


def test_an_idle_link_is_not_taken_for_a_dead_one(monkeypatch):
    def chunks():
        yield GREETING + reply(result=[])
        asked_again.wait()
        time.sleep(0.3)  # so that the client looks at its deadline meanwhile
        yield reply(id=1, result=["still here"])

    asked_again, now = threading.Event(), time.monotonic
    with closing(Client(Scripted(chunks()), silence=60)) as client:
        client.result(Host.log_tail, client.send(Host.log_tail, 5), 60)
        monkeypatch.setattr(time, "monotonic", lambda: now() + 3600)
        again = client.send(Host.log_tail, 5)
        asked_again.set()
        assert client.result(Host.log_tail, again, 60) == ["still here"]


def test_the_agent_has_a_pulse_while_a_request_is_still_arriving():
    command = loader.command(sys.executable, "serve")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as agent:
        agent.stdin.write(loader.frame(bundle()) + b'{"id": 0,')
        agent.stdin.flush()
        assert [agent.stdout.readline() for _ in range(3)] == [b"\n", GREETING, b"\n"]


def test_ten_mebibytes_on_each_stream_hang_nothing(sshd, connection):
    flood = 'yes | head -c 10485760 >&2; yes "$0" | head -c 10485760; exec "$@"'
    argv = ["sh", "-c", flood, "chatter " * 10, *loader.command(sys.executable, "serve")]
    with closing(Client(open_pipe(sshd.endpoint(connection), argv), silence=60)) as client:
        asked = client.send(Host.run, "echo here", {}, 60)
        assert client.result(Host.run, asked, 120).output == "here\n"
