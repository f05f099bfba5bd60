"""The project's records of its runs: one file each, which holds the document of `--json`."""

import json
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from sparkctl import __version__
from sparkctl.deploy.results import Report
from sparkctl.errors import BadInput, Exit
from sparkctl.report.files import DRAFTS, write_whole
from sparkctl.text import printable

FOLDER = Path(".sparkctl", "runs")
# Both limits hold for each command and result alone, so that routine runs push out only their like.
MAX_RECORDS = 50
MAX_BYTES = 20 * 2**20

_PROJECT_MARKERS = ("inventory", "playbooks", "patchsets", "ansible.cfg", FOLDER)
_NAME = re.compile(r"(\d{8}T\d{6}Z)-([a-z]+)-(ok|changed|failed)-([0-9a-f]+)\.json")
_ABANDONED_AFTER = 3600
_LATEST_TIME = 2**33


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
        return read(self.path)


def is_project(folder: Path) -> bool:
    return any(os.path.exists(folder / sign) for sign in _PROJECT_MARKERS)


def keep(project: Path, report: Report, more: Mapping[str, object]) -> Path:
    """Raises OSError."""
    folder, result = project / FOLDER, _result(report)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError), open(folder.parent / ".gitignore", "x") as ignore:
        ignore.write("*\n")
    started = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(report.started_at))
    path = folder / f"{started}-{report.command}-{result}-{report.id}.json"
    data = encode(report, more)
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
        return read(Path(name) if os.path.lexists(name) else project / FOLDER / name)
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


class CrashedReport(Report):
    """A run that a bug ended. The command exits so, whatever had become of the hosts."""

    @property
    def exit_code(self) -> Exit:
        return Exit.BUG


def encode(report: Report, more: Mapping[str, object]) -> bytes:
    """Each distinct diff is stored once."""
    document = {"sparkctl": __version__, **report.to_json(), **more}
    del document["record"]
    first_with: dict[str, str] = {}
    for name, host in document["hosts"].items():
        if host["diff"] and (first := first_with.setdefault(host["diff"], name)) != name:
            host.update(diff="", same_diff_as=first)
    return json.dumps(_printable(document), indent=1, ensure_ascii=False).encode() + b"\n"


def read(path: Path) -> Report:
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise BadInput(f"{path}: can't be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise _damaged(path, str(error)) from None
    if not isinstance(document, dict) or not isinstance(document.get("format"), int):
        raise _damaged(path, "it has no format number")
    if document["format"] > Report.format:
        message = f"{path}: a record of format {document['format']}, from a newer sparkctl"
        raise BadInput(message, "Upgrade sparkctl to read it.")
    report = _validated(path, document)
    for name, host in document.get("hosts", {}).items():
        if first := report.hosts.get(str(host.get("same_diff_as"))):
            report.hosts[name].diff = first.diff
    report.record = str(path)
    return CrashedReport(**vars(report)) if document.get("exit_code") == Exit.BUG else report


def _validated(path: Path, document: object) -> Report:
    try:
        report = TypeAdapter(Report).validate_python(_printable(document))
    except ValidationError as error:
        first = error.errors()[0]
        raise _damaged(path, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    times = (report.started_at, report.seconds, *(event.at for event in report.events))
    if not all(0 <= time < _LATEST_TIME for time in times):
        raise _damaged(path, "a time is out of range")
    return report


def _damaged(path: Path, why: str) -> BadInput:
    return BadInput(f"{path}: not the record of a run ({why})")


def _printable(value: Any) -> Any:
    """So that `cat` and `jq -r` are safe, and bytes that were not UTF-8 can be read back."""
    if isinstance(value, dict):
        return {key: _printable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_printable, value)]
    return printable(value) if isinstance(value, str) else value
