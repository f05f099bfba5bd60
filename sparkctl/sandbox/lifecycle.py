"""Brings a project's sandbox up, and takes it down."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sparkctl.errors import Refused
from sparkctl.sandbox import inventory_file, processes
from sparkctl.sandbox.host import build_host, unused_port
from sparkctl.sandbox.install import install_runtime, library_env
from sparkctl.sandbox.layout import HostRecord, SandboxPaths, SandboxRecord
from sparkctl.sandbox.machine import Machine
from sparkctl.sandbox.models import ModelName, fetch_model
from sparkctl.sandbox.runtime import inspect_runtime
from sparkctl.sandbox.servers import ensure_servers
from sparkctl.sandbox.ssh_setup import ADDRESS, ensure_ssh_server, generate_key
from sparkctl.sandbox.steps import Progress
from sparkctl.text import counted

DEFAULT_COUNT = 2
DEFAULT_MODEL: ModelName = "hybrid"


@dataclass(frozen=True, kw_only=True)
class UpOptions:
    """None takes the default, or whatever an existing sandbox has."""

    count: int | None = None
    model: ModelName | None = None
    python: Path | None = None


def up(layout: SandboxPaths, options: UpOptions, progress: Progress) -> SandboxRecord:
    """Start what is not running. A new sandbox that doesn't come up whole is removed again."""
    with _file_errors(), layout.locked():
        layout.require_plain_path()
        inventory_file.require_ours_or_absent(layout)
        if record := layout.load():
            _require_match(record, options)
            return _start(layout, record, progress)
        _remove(layout)
        try:
            return _start(layout, _build(layout, options, progress), progress)
        except BaseException:
            _remove(layout)
            raise


def down(layout: SandboxPaths) -> bool:
    """Returns whether there was anything to remove."""
    with _file_errors(), layout.locked():
        return _remove(layout)


def _require_match(record: SandboxRecord, options: UpOptions) -> None:
    for option, wanted, present in (
        ("--count", options.count, len(record.hosts)),
        ("--model", options.model, record.model),
        ("--python", options.python and options.python.absolute(), record.python),
    ):
        if wanted not in (None, present):
            raise Refused(
                f"this project already has a sandbox with {option} {present}",
                "Run `sparkctl sandbox down` first.",
            )


def _build(layout: SandboxPaths, options: UpOptions, progress: Progress) -> SandboxRecord:
    count = options.count or DEFAULT_COUNT
    Machine.this().require_room_for(count)
    runtime = inspect_runtime(options.python) if options.python else install_runtime(progress)
    model = fetch_model(options.model or DEFAULT_MODEL, runtime, progress)
    env = {**(library_env(progress) if runtime.on_cpu else {}), **processes.mark(layout.folder)}

    progress.step(f"Building {counted(count, 'host')}")
    layout.folder.mkdir(mode=0o700, parents=True)
    client_key = generate_key(layout.client_key)
    saved_hosts, variables = [], {}
    for name in (f"sandbox{number}" for number in range(1, count + 1)):
        host = build_host(layout.folder / name, runtime, model, env=env)
        saved = HostRecord(name, unused_port(), host.url, host.site_packages)
        _exchange_keys(layout, saved, client_key)
        saved_hosts.append(saved)
        variables[name] = inventory_file.host_variables(layout, host, saved.ssh_port)
    inventory_file.write(layout, variables)
    record = SandboxRecord(
        folder=layout.folder, model=model.name, python=runtime.python, hosts=tuple(saved_hosts)
    )
    layout.save(record)
    return record


def _exchange_keys(layout: SandboxPaths, saved: HostRecord, client_key: str) -> None:
    home = layout.folder / saved.name
    (home / "authorized_key").write_text(client_key)
    with layout.known_hosts.open("a") as known_hosts:
        known_hosts.write(f"[{ADDRESS}]:{saved.ssh_port} {generate_key(home / 'host_key')}\n")


def _start(layout: SandboxPaths, record: SandboxRecord, progress: Progress) -> SandboxRecord:
    progress.step(f"Starting vLLM on {counted(len(record.hosts), 'host')}")
    for saved in record.hosts:
        ensure_ssh_server(layout.folder / saved.name, saved.ssh_port, layout.folder)
    ensure_servers(layout, progress)
    return record


def _remove(layout: SandboxPaths) -> bool:
    found = processes.stop_marked(layout.folder) > 0
    inventory_file.remove(layout)
    if layout.folder.exists():
        shutil.rmtree(layout.folder)
        found = True
    with suppress(OSError):
        layout.folder.parent.rmdir()
    return found


@contextmanager
def _file_errors() -> Iterator[None]:
    """A full disk or a read-only folder is no bug in sparkctl."""
    try:
        yield
    except OSError as error:
        raise Refused(f"the sandbox's files: {error}") from None
