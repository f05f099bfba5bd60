"""A report as it is stored: the document of `--json`, with each distinct diff in it once."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from sparkctl import __version__
from sparkctl.deploy.results import Report
from sparkctl.errors import BadInput, Exit
from sparkctl.text import printable

_LATEST_TIME = 2**33


class BrokenOff(Report):
    """A run that a bug ended. The command exits so, whatever had become of the hosts."""

    @property
    def exit_code(self) -> Exit:
        return Exit.BUG


def encode(report: Report, more: Mapping[str, object]) -> bytes:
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
    return BrokenOff(**vars(report)) if document.get("exit_code") == Exit.BUG else report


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
