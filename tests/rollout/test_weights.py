"""Weights come before the stop, by the hub's real client, from a hub on loopback."""

import hashlib
import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sparkctl.agent.errors import AgentError
from sparkctl.agent.runtimes.preparing import fetch_weights
from sparkctl.agent.settings import Launch, ManagedSettings

pytestmark = pytest.mark.vllm
FIRST, SECOND = "a" * 40, "b" * 40
FILES = {"config.json": b"{}", "model.safetensors": b"weights", "pytorch_model.bin": b"pickled"}


class Hub(BaseHTTPRequestHandler):
    head = FIRST

    def do_GET(self):
        path, wants_body = self.path.partition("?")[0], self.command == "GET"
        commit = next((it for it in (FIRST, SECOND) if it in path), Hub.head)
        sizes = {name: 1 << 60 if "huge" in path else len(data) for name, data in FILES.items()}
        status, headers, body = 200, {"X-Repo-Commit": commit}, b"{}"
        if "missing" in path:
            status, headers = 404, {"X-Error-Code": "RepoNotFound"}
        elif "/tree/" in path:
            rows = [{"type": "file", "path": n, "size": s, "oid": commit} for n, s in sizes.items()]
            body = json.dumps(rows).encode()
        elif path.startswith("/api/"):
            siblings = [{"rfilename": name, "size": size} for name, size in sizes.items()]
            body = json.dumps({"id": "m", "sha": commit, "siblings": siblings}).encode()
        elif "gated" in path and self.headers["Authorization"] != "Bearer sesame":
            status, headers = 401, {"X-Error-Code": "GatedRepo"}
        else:
            body = FILES[path.rpartition("/")[2]]
            headers["ETag"] = hashlib.sha256(body).hexdigest()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * wants_body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    Hub.head = FIRST
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def fetch(hub, vllm_python, tmp_path):
    def fetch(model, revision=None, args=(), **env):
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_DISABLE_XET": "1",
            "no_proxy": "127.0.0.1",
            **env,
        }
        service = ManagedSettings(kind="managed", env=env)
        launch = Launch(vllm_python=str(vllm_python), service=service, model=model, args=dict(args))
        return fetch_weights(replace(launch, revision=revision), tmp_path, lambda text: None)

    return fetch


def test_a_model_is_downloaded_in_one_format_and_stays_pinned(fetch, tmp_path):
    drafter = {"speculative-config": ("--speculative-config", '{"model": "org/drafter"}')}
    assert fetch("org/model", args=drafter).arguments[-2:] == ["--revision", FIRST]
    for name in ("model", "drafter"):
        found = (tmp_path / f"hub/models--org--{name}/snapshots/{FIRST}").iterdir()
        assert {path.name for path in found} == {"config.json", "model.safetensors"}
    Hub.head = SECOND
    assert fetch("org/model", FIRST).revision == FIRST
    assert fetch("org/model", FIRST, HF_HUB_OFFLINE="1").revision == FIRST
    assert fetch("org/model").revision == SECOND


@pytest.mark.parametrize(
    ("model", "told"),
    [
        ("org/gated", "gated.*HF_TOKEN"),
        ("org/missing", "no such model"),
        ("org/huge", "too little disk"),
    ],
)
def test_what_cant_be_downloaded_is_refused_with_its_cause(fetch, model, told):
    with pytest.raises(AgentError, match=told):
        fetch(model)


def test_the_plays_token_opens_a_gated_model(fetch):
    assert fetch("org/gated", HF_TOKEN="sesame").revision == FIRST
