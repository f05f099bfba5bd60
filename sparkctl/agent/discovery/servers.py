"""Whether sparkctl can work on a host, and its vLLM servers, however they were started."""

import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .. import procfs
from ..errors import AgentError
from ..procfs import Process
from ..services import logind, ports
from ..services.jobs import MARKER
from . import commandline, environment, launchers
from .findings import Folder, Machine, Server

_DEFAULT_PORT = 8000


def examine(folders: Sequence[str]) -> Machine:
    return Machine(
        user=procfs.user_name(os.geteuid()),
        python=sys.executable,
        python_version="{}.{}.{}".format(*sys.version_info),
        kills_at_logout=logind.kills_at_logout(),
        folders=[_folder(Path(each).expanduser().absolute()) for each in folders],
        servers=find_servers(),
    )


def _folder(path: Path) -> Folder:
    """One that is yet to be made is judged by the nearest that exists."""
    nearest = next(each for each in (path, *path.parents) if os.path.exists(each))
    writable = nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)
    return Folder(str(path), writable, shutil.disk_usage(nearest).free)


def find_servers() -> list[Server]:
    found = {each.pid: each for each in procfs.processes() if commandline.is_server(each.argv())}
    # A fork has its parent's command line.
    first = (each for _, each in sorted(found.items()) if each.parent not in found)
    return [_describe(each) for each in first if _is_within_reach(each)]


def _is_within_reach(process: Process) -> bool:
    """One in another network namespace belongs to another host, unless Docker put it there."""
    ours = os.readlink("/proc/self/ns/net")
    return process.link("ns/net") in ("", ours) or bool(launchers.container_id(process))


def _describe(process: Process) -> Server:
    own = environment.beyond_login(process.environment(), interpreter(process))
    argv, env = commandline.without_secrets(process.argv(), own)
    address, port = _endpoint(process)
    is_one_of_many = (commandline.number(argv, "--nnodes", "-n") or 1) > 1
    output = process.link("fd/1")
    server = Server(
        pid=process.pid,
        user=procfs.user_name(process.uid() or 0),
        python=argv[0],
        argv=argv,
        cwd=process.link("cwd"),
        env=env,
        output_file=output if output.startswith("/") and not output.startswith("/dev/") else None,
        url=_url(argv, address, port),
        address=address or Server.address,
        rank=(commandline.number(argv, "--node-rank", "-r") or 0) if is_one_of_many else None,
        is_ours=MARKER in process.environment(),
    )
    if identifier := launchers.container_id(process):
        return _in_container(server, process, identifier, port)
    unit = launchers.unit_of(process, server.output_file)
    server = replace(server, python=interpreter(process), unit=unit)
    if not server.cwd and not unit:
        return replace(server, doubt=f"only {server.user} or root can see its folder and variables")
    return server


def _in_container(server: Server, process: Process, identifier: str, port: int) -> Server:
    try:
        details = launchers.inspect(identifier)
    except AgentError as error:
        return replace(server, doubt=str(error))
    if outside := launchers.published(details, port):
        server = replace(server, url=_url(server.argv, *outside), address=outside[0])
    # Only root may read the process's own variables, and Docker knows most of them.
    own = environment.beyond(launchers.environment_of(details) | process.environment(), {})
    _, env = commandline.without_secrets(process.argv(), own)
    return replace(server, env=env, container=launchers.container_of(process, details))


def _endpoint(process: Process) -> tuple[str, int]:
    """By its flags; or, as these may be in a --config file, by what it listens on."""
    argv, files = process.argv(), process.open_files() or ()
    address, port = commandline.flag(argv, "--host") or "", commandline.number(argv, "--port")
    if port is None and commandline.flag(argv, "--config"):
        held = [each for each in ports.listeners() if each.file in files]
        if lowest := min(held, key=lambda each: each.port, default=None):
            return lowest.address, lowest.port
    return address, port or _DEFAULT_PORT


def _url(argv: tuple[str, ...], address: str, port: int) -> str:
    scheme = "https" if commandline.flag(argv, "--ssl-certfile") else "http"
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def interpreter(process: Process) -> str:
    """Not /proc/PID/exe, which follows the link out of a virtual environment."""
    name = process.argv()[0]
    if "/" in name:
        return os.path.normpath(os.path.join(process.link("cwd"), name))
    return shutil.which(name, path=process.environment().get("PATH", "")) or name
