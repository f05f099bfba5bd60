"""The agent's four roles."""

import json
import sys

from . import wire
from .errors import AgentError


def main(role: str, bundle: bytes) -> None:
    if role == "serve":
        from .serve import serve

        serve(bundle)
    elif role == "guard":
        from . import guard

        guard.watch(wire.decode(guard.Orders, json.load(sys.stdin.buffer)))
    elif role == "supervisor":
        from . import supervisor

        supervisor.run(wire.decode(supervisor.Orders, json.load(sys.stdin.buffer)))
    else:
        from . import gate

        try:
            gate.run(wire.decode(gate.Orders, json.load(sys.stdin.buffer)))
        except (AgentError, OSError) as error:
            sys.exit(f"sparkctl: not starting: {error}")
