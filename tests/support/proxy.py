"""A TCP link on loopback that can be slow, frozen or cut."""

import queue
import socket
import threading
import time
from contextlib import suppress


class Proxy:
    """Listens on `port` and forwards to `target_port`. `delay` is added in each direction."""

    def __init__(self, target_port, delay=0.0):
        self.delay = delay
        self.connections = 0
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port = self._listener.getsockname()[1]
        self._sockets = []
        self._refusing = False
        self._flowing = threading.Event()
        self._flowing.set()
        _background(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def freeze(self):
        """Hold every byte, and every hang-up, as a pulled cable does. New links freeze too."""
        self._flowing.clear()

    def thaw(self):
        """Deliver what was held, and take new connections again."""
        self._refusing = False
        self._flowing.set()

    def drop(self, stay_down=False):
        """Cut the open connections; with `stay_down`, new ones too until `thaw`."""
        self._refusing = stay_down
        sockets, self._sockets = self._sockets, []
        for sock in sockets:
            _cut(sock)

    def close(self):
        _cut(self._listener)
        self.drop(stay_down=True)
        self._flowing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self.connections += 1
                self._join(near)

    def _join(self, near):
        try:
            far = None if self._refusing else socket.create_connection(self._target)
        except OSError:
            far = None
        if far is None:
            _cut(near)
            return
        for source, sink in ((near, far), (far, near)):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            in_flight = queue.Queue(maxsize=256)
            _background(self._take, source, in_flight)
            _background(self._deliver, in_flight, sink)
        self._sockets += [near, far]

    def _take(self, source, in_flight):
        with suppress(OSError):
            while data := source.recv(65536):
                in_flight.put((time.monotonic() + self.delay, data))
        in_flight.put((time.monotonic() + self.delay, b""))

    def _deliver(self, in_flight, sink):
        with suppress(OSError):
            while True:
                due, data = in_flight.get()
                time.sleep(max(0, due - time.monotonic()))
                self._flowing.wait()
                if not data:
                    sink.shutdown(socket.SHUT_WR)
                    return
                sink.sendall(data)


def _background(function, *args):
    threading.Thread(target=function, args=args, daemon=True).start()


def _cut(sock):
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
    sock.close()
