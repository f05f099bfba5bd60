import subprocess
import sys

from sparkctl.agent import procfs
from sparkctl.agent.services import ports
from sparkctl.agent.settings import Launch
from tests.services.waiting import eventually

# As in a large server's death, the main thread has gone and another still has the socket.
LINGERING = """
import ctypes, os, socket, sys, threading
server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
threading.Thread(target=lambda: (os.read(0, 1), os._exit(1))).start()
ctypes.CDLL(None).pthread_exit(None)
"""


def test_a_dying_server_is_waited_for_and_not_taken_for_a_stranger(port, monkeypatch):
    watched = ports.Port(Launch(url=f"http://127.0.0.1:{port}"))
    command = [sys.executable, "-c", LINGERING, str(port)]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as server:
        eventually(lambda: procfs.find(server.pid).exiting)
        eventually(lambda: not watched.listeners()[0].holders())
        wait_until = ports.wait_until

        def let_it_die(done, timeout):
            assert not done()
            server.stdin.close()
            return wait_until(done, timeout)

        monkeypatch.setattr(ports, "wait_until", let_it_die)
        assert watched.foreign() is None
