"""The project's records of its runs, one file each."""

import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sparkctl.deploy.results import Report
from sparkctl.errors import BadInput, Exit
from sparkctl.report import document
from sparkctl.report.files import DRAFTS, write_whole

FOLDER = Path(".sparkctl", "runs")
# Both limits hold for each command and result alone, so that routine runs push out only their like.
MAX_RECORDS = 50
MAX_BYTES = 20 * 2**20

_SIGNS_OF_A_PROJECT = ("inventory", "playbooks", "patchsets", "ansible.cfg", FOLDER)
_NAME = re.compile(r"(\d{8}T\d{6}Z)-([a-z]+)-(ok|changed|failed)-([0-9a-f]+)\.json")
_ABANDONED_AFTER = 3600


@dataclass(frozen=True, order=True)
class Entry:
    """What the folder tells of a record, without opening it."""

    started: str
    written: int
    command: str
    result: str
    id: str
    size: int
    path: Path

    def read(self) -> Report:
        return document.read(self.path)


def is_project(folder: Path) -> bool:
    return any(os.path.exists(folder / sign) for sign in _SIGNS_OF_A_PROJECT)


def keep(project: Path, report: Report, more: Mapping[str, object]) -> Path:
    """Raises OSError."""
    folder, result = project / FOLDER, _result(report)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError), open(folder.parent / ".gitignore", "x") as ignore:
        ignore.write("*\n")
    started = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(report.started_at))
    path = folder / f"{started}-{report.command}-{result}-{report.id}.json"
    data = document.encode(report, more)
    write_whole(path, data, 0o600)
    with suppress(OSError):  # another run may be pruning too
        alike = [e for e in _scan(folder) if (e.command, e.result) == (report.command, result)]
        _prune([entry for entry in alike if entry.path != path], room=MAX_BYTES - len(data))
        _remove_abandoned_drafts(folder)
    return path


def entries(project: Path) -> list[Entry]:
    """Newest first."""
    try:
        return _scan(project / FOLDER)
    except FileNotFoundError:
        return []
    except OSError as error:
        raise BadInput(f"{project / FOLDER}: can't be read: {error.strerror}") from None


def find(project: Path, name: str) -> Report:
    """By the start of its id, by its path, or the newest: of all for `last`, or of a command."""
    if name.endswith(".json") or os.sep in name:
        return document.read(Path(name) if os.path.lexists(name) else project / FOLDER / name)
    known = entries(project)
    if newest := next((entry for entry in known if name in ("last", entry.command)), None):
        return newest.read()
    found = [entry for entry in known if name and entry.id.startswith(name)]
    if len(found) > 1:
        raise BadInput(f"{name!r} begins the ids of {len(found)} runs", "Give more of the id.")
    if not found:
        message = f"{project / FOLDER} has no record of a run {name!r}"
        raise BadInput(message, "`sparkctl runs` lists those that it has.")
    return found[0].read()


def _result(report: Report) -> str:
    if report.exit_code != Exit.OK:
        return "failed"
    disturbed = any(event.tag in ("stop", "recover") for event in report.events)
    return "changed" if disturbed else "ok"


def _scan(folder: Path) -> list[Entry]:
    found = []
    for path in folder.iterdir():
        if name := _NAME.fullmatch(path.name):
            started, command, result, id = name.groups()
            with suppress(FileNotFoundError):
                facts = path.stat()
                found.append(
                    Entry(started, facts.st_mtime_ns, command, result, id, facts.st_size, path)
                )
    return sorted(found, reverse=True)


def _prune(earlier: list[Entry], room: int) -> None:
    for count, entry in enumerate(earlier, start=2):
        room -= entry.size
        if count > MAX_RECORDS or room < 0:
            entry.path.unlink(missing_ok=True)


def _remove_abandoned_drafts(folder: Path) -> None:
    for draft in folder.glob(DRAFTS):
        if time.time() - draft.stat().st_mtime > _ABANDONED_AFTER:
            draft.unlink()
