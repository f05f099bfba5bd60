"""A `Server` whose engine is vLLM's real KVCacheManager from an official wheel."""

import json
import os
import re
import subprocess
from pathlib import Path

from sparkctl.agent.messages import HttpReply, Replay
from sparkctl.patching import DirectoryTree, compose, find_patchset
from sparkctl.trace.probing import trace_server
from tests.patching.builders import write_tree
from tests.support.needs import CHECKOUT
from tests.support.wheels import runnable_tree

RECORDED = Path(__file__).with_name("recorded")
"""Traces from this bench, for the quick tests. A slow test holds them to the real thing."""
FULL, SLIDING, MAMBA = ("full", 16, None), ("sliding", 16, 128), ("mamba", 16, None)
DEFAULTS = {
    "groups": (FULL, SLIDING),
    "retention": 0,
    "drafter": False,
    # The scheduler tells the cache where a lookup missed. The manager alone never learns that.
    "pins": True,
    "chunk": 8192,
    "caching": True,
    "pool": 2000,
    "hash_block": None,
    "connector": False,
}


class Bench:
    def __init__(self, python, version, folder):
        tree = runnable_tree(version)
        release = compose([find_patchset("cache-trace", CHECKOUT)], DirectoryTree(tree))
        self._errors = folder / "stderr"
        env = {"PYTHONPATH": str(tree), "PYTHONDONTWRITEBYTECODE": "1", "VLLM_TARGET_DEVICE": "cpu"}
        with self._errors.open("w") as errors:
            self._engine = subprocess.Popen(
                [python, Path(__file__).with_name("engine.py"), write_tree(folder, release.files)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                env=os.environ | env,
            )

    def close(self):
        self._engine.kill()
        self._engine.communicate()

    def call(self, call, **arguments):
        print(json.dumps({"call": call, **arguments}), file=self._engine.stdin, flush=True)
        for line in self._engine.stdout:
            if line.startswith("reply "):
                return json.loads(line.removeprefix("reply "))
            self.log.append(f"(EngineCore pid=1) {line.rstrip()}")
        raise AssertionError(self._errors.read_text()[-4000:])

    def start(self, max_length=32768, route="/v1/completions", **settings):
        self.log, self.hits, self.max_length = [], [], max_length
        self.route, self.between_requests = route, lambda: None
        self.call("start", **DEFAULTS | settings)
        return self

    def complete(self, tokens, salt=None, decoded=4):
        return self.call("complete", tokens=tokens, salt=salt, decoded=decoded)

    def trace(self, tokens=None):
        return trace_server(self, tokens)

    def http(self, path, body=None, *, timeout):
        if path == "/v1/models":
            answer = {"data": [{"id": "bench", "max_model_len": self.max_length}]}
        elif path == "/tokenize":
            answer = {"tokens": list(range(100, 200))}
        elif path != self.route:
            return HttpReply(404, b"")
        else:
            answer = {"choices": [{"text": ""}]}
            if "cache_salt" in body:
                tokens, decoded = body.get("prompt") or body["input"], body.get("max_tokens", 1)
                assert len(tokens) + decoded <= self.max_length
                self.between_requests()
                self.hits.append(self.complete(tokens, body["cache_salt"], decoded))
        return HttpReply(200, json.dumps(answer).encode())

    def replay(self, calls, *, timeout, **_):
        replies = (self.http(call.path, json.loads(call.body), timeout=timeout) for call in calls)
        return Replay(tuple(replies), seconds=0)

    def search_log(self, patterns, limit=1):
        return {"bench": {p: [*filter(re.compile(p).search, self.log)][:limit] for p in patterns}}

    def sleep(self, seconds):
        pass

    def progress(self, text):
        pass
