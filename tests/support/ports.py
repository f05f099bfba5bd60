"""Ports for servers that bind later, and again after each restart."""

import random
import socket
from collections import deque
from contextlib import suppress

# Below the range from which the kernel gives ports to connections, and to whoever binds port 0.
_PORTS = range(12000, 32000)
_claims = deque()


def free_port():
    """Claimed by name, so that other workers and sandboxes pass it over while nothing listens."""
    while True:
        port, claim = random.SystemRandom().choice(_PORTS), socket.socket(socket.AF_UNIX)
        with suppress(OSError), socket.socket() as probe:
            claim.bind(f"\0sparkctl-port-{port}")
            probe.bind(("127.0.0.1", port))
            _claims.append(claim)
            if len(_claims) > 100:
                _claims.popleft().close()
            return port
        claim.close()
