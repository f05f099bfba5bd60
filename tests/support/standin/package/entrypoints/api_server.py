import contextlib
import hashlib
import json
import os
import socketserver
import ssl
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from .. import __version__
from ..model_executor.models import llama
from ..v1.core import kv_cache_manager
from ..v1.sample import sampler
from . import chat, metrics
from .serving import Rejected, Serving, detokenize, tokenize

_ROOT = Path(__file__).parents[2]
_LOADED = {
    "files": {
        str(file.relative_to(_ROOT)): hashlib.sha256(file.read_bytes()).hexdigest()
        for file in (_ROOT / "vllm").rglob("*.py")
    },
    "marks": [module.MARK for module in (kv_cache_manager, llama, sampler)],
    "env": {k: v for k, v in os.environ.items() if k.startswith(("STANDIN_", "SPARKCTL_"))},
    "requests": Counter(),
}


class Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64


def bind(flags):
    """Take the port. As in vLLM, connections are refused until the model is loaded."""
    listener = Listener((flags.host, flags.port), Handler, bind_and_activate=False)
    if flags.ssl_certfile:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(flags.ssl_certfile)
        listener.socket = context.wrap_socket(listener.socket, server_side=True)
    listener.server_bind()
    return listener


def serve(listener, flags, engine):
    serving = Serving(flags, engine)
    model = {"id": flags.model, "root": flags.model, "max_model_len": flags.max_model_len}
    listener.api_key = flags.api_key
    listener.routes = {
        "/health": lambda _: "",
        "/version": lambda _: {"version": __version__},
        "/metrics": lambda _: metrics.render(flags),
        "/standin": lambda _: _LOADED | {"pid": os.getpid(), "engine_pid": engine.pid},
        "/tokenize": lambda body: {"tokens": tokenize(body["prompt"])},
        "/detokenize": lambda body: {"prompt": detokenize(body["tokens"])},
        "/v1/models": lambda _: {"data": [model | {"parent": None}]},
    }
    if flags.runner == "pooling":
        listener.routes["/v1/embeddings"] = serving.embeddings
    else:
        listener.routes["/v1/completions"] = serving.completions
        listener.routes["/v1/chat/completions"] = serving.chat
        listener.routes["/v1/messages"] = lambda body: chat.anthropic(serving.chat, body)
        listener.routes["/v1/responses"] = lambda body: chat.responses(serving.chat, body)
    listener.server_activate()
    threading.Thread(target=listener.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path != "/standin":
            _LOADED["requests"][self.path] += 1
        status, answer = self.route(json.loads(content or "{}"))
        if isinstance(answer, dict):
            self.reply(status, "application/json", [json.dumps(answer)])
        elif isinstance(answer, str):
            self.reply(status, "text/plain", [answer])
        else:
            self.reply(status, "text/event-stream", _event_lines(answer))

    do_POST = do_GET

    def route(self, body):
        key = self.server.api_key
        if key and self.path.startswith("/v1") and self.headers["Authorization"] != f"Bearer {key}":
            return 401, {"error": "Unauthorized"}
        if self.path not in self.server.routes:
            return 404, {"detail": "Not Found"}
        try:
            return 200, self.server.routes[self.path](body)
        except Rejected as rejection:
            status, message = rejection.args
        except Exception as error:
            status, message = 500, f"{type(error).__name__}: {error}"
        return status, {"error": {"message": message, "code": status}}

    def reply(self, status, content_type, parts):
        with contextlib.suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            if isinstance(parts, list):
                self.send_header("Content-Length", str(len(parts[0].encode())))
            self.end_headers()
        for part in parts:
            # The engine's outputs are read to the end, also when the client has left.
            with contextlib.suppress(OSError):
                self.wfile.write(part.encode())

    def log_message(self, *_):
        pass


def _event_lines(events):
    for event in events:
        yield f"data: {json.dumps(event)}\n\n"
    yield "data: [DONE]\n\n"
