import argparse
import os
import signal
import socket

from ... import __version__, envs
from ...logger import log, log_exception
from ...v1.engine.client import EngineClient
from ..api_server import bind, serve


class ServeSubcommand:
    name = "serve"

    def subparser_init(self, subparsers):
        return add_flags(subparsers.add_parser(self.name))

    def validate(self, flags):
        if flags.block_size < 1:
            raise ValueError("--block-size must be 1 or more")

    @staticmethod
    def cmd(flags):
        run(flags)


def add_flags(parser):
    parser.add_argument("model", nargs="?", default="standin")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--api-key", default=os.environ.get("VLLM_API_KEY"))
    parser.add_argument("--ssl-certfile")
    parser.add_argument("--headless", action="store_true")
    for of_a_rank in ("--nnodes", "--node-rank", "--master-addr"):
        parser.add_argument(of_a_rank)
    parser.add_argument("--master-port", type=int)
    parser.add_argument("--served-model-name")
    parser.add_argument("--block-size", type=int, default=16)
    parser.add_argument("--max-model-len", type=int, default=32768)
    parser.add_argument("--runner", choices=["generate", "pooling"], default="generate")
    parser.add_argument("--load-format", default="auto")
    parser.add_argument("--speculative-config")
    parser.add_argument("--enable-auto-tool-choice", action="store_true")
    parser.add_argument("--reasoning-parser")
    parser.add_argument("--limit-mm-per-prompt")
    parser.add_argument("--disable-log-stats", action="store_true")
    parser.add_argument("--enable-prompt-tokens-details", action="store_true")
    parser.add_argument(
        "--enable-prefix-caching", action=argparse.BooleanOptionalAction, default=True
    )
    return parser


def run(flags):
    if envs.IGNORE_SIGTERM:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    log(f"vLLM API server version {__version__}")
    # With the API key, as older builds log it.
    log(f"non-default args: {vars(flags)}")
    log("A healthy start may log an error.", "ERROR")
    try:
        listener = None if flags.headless else bind(flags)
        engine = EngineClient(flags, listener)
    except (RuntimeError, OSError):
        log_exception("The server failed to start.")
        raise SystemExit(1) from None
    if listener and flags.master_port:  # A launcher waits for it before it starts the workers.
        socket.create_server(("127.0.0.1", flags.master_port)).detach()
    if listener:
        serve(listener, flags, engine)
    log("Application startup complete.")
    # As in vLLM, the parent of a dead engine exits with 0.
    engine.wait()
    log("Engine core proc EngineCore died unexpectedly, shutting down client.", "ERROR")
