"""`sparkctl record`: a workload from the requests that the user's own client sends."""

import signal
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from sparkctl.cli import options
from sparkctl.cli.output import print_json, say
from sparkctl.cli.selecting import selection
from sparkctl.errors import BadInput
from sparkctl.text import counted

if TYPE_CHECKING:
    from sparkctl.inventory import Target

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1", "0.0.0.0")


def record(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The workload to write or add to.")],
    to: Annotated[
        str | None,
        typer.Option(metavar="URL", help="The server, as this machine reaches it."),
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port to listen on. 0 takes a free one.")
    ] = 0,
    hosts: options.Hosts = None,
    inventory: options.Inventory = None,
    extra_vars: options.ExtraVars = None,
    as_json: options.Json = False,
) -> None:
    """Write a workload from what your client sends.

    It listens on loopback and passes each request on to the server, until Ctrl-C.
    """
    from sparkctl.checks.recorder import Recorder
    from sparkctl.project.selection import served_units

    secrets: tuple[str, ...] = ()
    if to is None:
        units = served_units(selection(None, hosts, inventory, extra_vars, None), whole=True)
        if not units:
            raise BadInput("the inventory has no hosts", "Name the server with --to URL.")
        head = units[0].ranks[0]
        to, secrets = _url_from_here(head), head.secrets
    with Recorder(file, to, port, secrets, lambda text: say(text, "dim", stderr=True)) as recorder:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            say(f"Point your client at {recorder.url}/v1. Ctrl-C ends this.", stderr=as_json)
            say(f"Requests go on to {recorder.upstream.hostname}.", "dim", stderr=True)
            recorder.serve_forever()
    if as_json:
        print_json({"file": str(file), "requests": recorder.count})
        return
    say(f"Wrote {counted(recorder.count, 'request')} to {file}.")
    say(f"To replay them in every rollout, add `workload: {file}` to the play.", "dim", stderr=True)


def _url_from_here(target: "Target") -> str:
    """vllm_url is the address as the host sees it, where loopback means the host."""
    url = urlsplit(target.launch.url)
    if url.hostname not in _THIS_MACHINE or target.endpoint.connection == "local":
        return target.launch.url
    address = target.endpoint.address.rpartition("@")[2]
    host = f"[{address}]" if ":" in address else address
    return url._replace(netloc=f"{host}:{url.port}" if url.port else host).geturl()
