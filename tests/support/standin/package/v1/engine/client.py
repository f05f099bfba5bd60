"""The parent's end of the engine, which is a child process in the same group."""

import json
import os
import socket
import threading
import time

from ... import logger
from .core import EngineCore


class EngineClient:
    def __init__(self, flags, listener):
        ours, theirs = socket.socketpair()
        self.pid = os.fork()
        if not self.pid:
            ours.close()
            if listener:
                listener.server_close()
            _run_engine(flags, theirs.makefile("rw"))
        theirs.close()
        self._stream = ours.makefile("rw")
        self._turn = threading.Lock()
        if not self._stream.readline():
            raise RuntimeError(
                "Engine core initialization failed. See root cause above. Failed core proc(s): {}"
            )

    def submit(self, request):
        """Yields the engine's outputs for one request. Read them to the end."""
        with self._turn:
            _send(self._stream, request)
            while output := json.loads(self._stream.readline()):
                yield output

    def wait(self):
        os.waitpid(self.pid, 0)


def _send(stream, message):
    stream.write(json.dumps(message) + "\n")
    stream.flush()


def _run_engine(flags, stream):
    logger.process_name = "EngineCore"
    doing = "failed to start"
    try:
        core = EngineCore(flags)
        _send(stream, "ready")
        doing = "encountered a fatal error"
        for line in stream:
            for output in core.run(json.loads(line)):
                _send(stream, output)
            _send(stream, None)
        # As in vLLM, it outlives a killed parent; but not a whole test run.
        time.sleep(120)
    except Exception:
        logger.log_exception(f"EngineCore {doing}.")
    finally:
        os._exit(1)
