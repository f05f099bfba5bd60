"""Other clients, at their worst: they get a turn before and after each of a check's requests."""

import json
import secrets
import threading
from contextlib import contextmanager

from sparkctl.agent import web


class WithTraffic:
    def __init__(self, server, prompts):
        self._server = server
        self._prompts = prompts

    def __getattr__(self, name):
        return getattr(self._server, name)

    def replay(self, calls, **options):
        self._intrude()
        done = self._server.replay(calls, **options)
        self._intrude()
        return done

    def _intrude(self):
        request = {"prompt": self._prompts(), "max_tokens": 2}
        assert self._server.http("/v1/completions", request, timeout=60).status == 200


@contextmanager
def another_client(port):
    """Two small requests a second, whatever the checks are doing."""
    over = threading.Event()
    body = json.dumps({"prompt": "Hello there", "max_tokens": 1}).encode()

    def keep_asking():
        while not over.wait(0.5):
            web.request(f"http://127.0.0.1:{port}/v1/completions", body, {}, 60)

    threading.Thread(target=keep_asking, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def hitting():
    return "the same system prompt " * 40


def missing():
    return secrets.token_hex(100)


def mixed():
    return [hitting(), missing()]


def flooding():
    return secrets.token_hex(1100)
