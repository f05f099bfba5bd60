"""Whether the running server could be started again as it is, and whether it has come back so."""

import json
import re
from contextlib import suppress
from pathlib import Path

from .hashing import digest
from .messages import ServiceStatus
from .procfs import Process
from .services.base import Service
from .services.ports import Port
from .settings import Launch, ManagedSettings
from .sites.base import Site
from .state import Record, Release, State

_MOST_NAMED = 5
# Adding the boot gate to a unit or a script, as the manual asks, leaves its server what it was.
_NO_EFFECT = re.compile(rb"^(\s*|# .*|###.*|\[Service\]|\S*-[0-9a-f]{8}/gate)(\n|\Z)", re.MULTILINE)


def inputs(
    site: Site, service: Service | None, status: ServiceStatus, release: Release
) -> dict[str, str]:
    """The hashes of what a start depends on outside the release, as they are now."""
    found = _start_files(service, since=0)
    if status.started_at is not None:  # a start script may edit vLLM, and would do so again
        found |= _edits(site, release, status.started_at)
    return found


def outdated(
    site: Site, service: Service, status: ServiceStatus, release: Release, record: Record | None
) -> list[str]:
    """What has changed under the running server, so that a restart would start something else."""
    install = site.install()
    is_same_build = record is not None and record.change.identity == install.identity
    if record and not is_same_build and record.start_id == status.start_id:
        return [f"vLLM {install.vllm_version} was installed under the running server"]
    if status.started_at is None:
        return []

    def changed(since: float) -> list[str]:
        known = dict(record.inputs) if record else {}
        now = _start_files(service, since) | _edits(site, release, since)
        if is_same_build:
            now.pop(f"the package vllm {install.vllm_version}", None)  # reinstalled
        return sorted(name for name, content in now.items() if known.get(name) != content)

    names = changed(status.started_at)
    # Finding the process is slow. It starts later than a launcher that first patches its files.
    if names and (server := _server_process(release.launch)):
        names = changed(max(server.started_at(), status.started_at))
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED} more"]
    return [f"changed since the server started: {', '.join(names)}"] if names else []


def has_moved(service: Service | None, stored: Launch, today: Launch) -> bool:
    """Whether the same service now listens at today's address, as after an edit of its unit."""
    if not service or stored.service != today.service or stored.url == today.url:
        return False
    is_there = bool(Port(today).listeners()) and not Port(stored).listeners()
    return is_there and (status := service.status()).running and not status.foreign


def fingerprint(site: Site, service: Service | None, state: State) -> dict[str, str]:
    """What must be the same after an undo as before the stop. What can't be seen is left out."""
    release = state.release
    hashes = site.hashes([move.path for move in release.files]) if release.files else {}
    seen = {"vLLM's build": site.install().identity, "the patched files": json.dumps(hashes)}
    if not _was_started_by_hand(service, state) and (server := _server_process(release.launch)):
        seen["the command line"] = digest(ascii(sorted(server.argv())).encode())
    return seen | _start_files(service, since=0)


def _was_started_by_hand(service: Service | None, state: State) -> bool:
    """Its release has the same arguments, but sparkctl spells the program and the address out."""
    record, is_managed = state.committed, isinstance(state.release.launch.service, ManagedSettings)
    if not (service and record and is_managed and record.change.action == "adopt"):
        return False
    return service.status().start_id == record.start_id


def _start_files(service: Service | None, since: float) -> dict[str, str]:
    found = {}
    for path in service.start_files() if service else ():
        try:
            if path.stat().st_mtime > since:
                text = _NO_EFFECT.sub(b"", path.read_bytes())
                if text or path.suffix != ".conf":  # a drop-in with only the gate is as none
                    found[str(path)] = digest(text)
        except FileNotFoundError:
            found[str(path)] = "missing"
        except OSError:
            continue  # such as a unit's EnvironmentFile that only root may read
    return found


def _edits(site: Site, release: Release, since: float) -> dict[str, str]:
    own = {move.path for move in release.files}
    return {name: now for name, now in site.edits_since(since).items() if name not in own}


def _server_process(launch: Launch) -> Process | None:
    """The Python that holds the port, and not a proxy of Docker's."""
    holders = [process for socket in Port(launch).listeners() for process in socket.holders()]
    with suppress(ValueError):
        servers = (each for each in holders if "python" in Path(each.link("exe")).name)
        return min(servers, key=lambda process: process.start_ticks)
    return None
