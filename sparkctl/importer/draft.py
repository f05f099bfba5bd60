"""Changes in the form that a patch set keeps them: a diff, and whole files."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from sparkctl.agent.hashing import digest
from sparkctl.errors import Refused
from sparkctl.importer.base import Base
from sparkctl.importer.capture import FileChange, as_text, listed
from sparkctl.patching import Composition, PatchSet, compose
from sparkctl.patching.diff_writer import minimal_diff
from sparkctl.patching.fields import check_site_path


@dataclass(frozen=True)
class Draft:
    entries: dict[str, object]
    """The `diff` and `files` keys of patchset.yaml."""
    contents: dict[str, bytes]
    """The files that they name, by their path in the patch set's folder."""

    def write(self, folder: Path) -> None:
        for name, content in self.contents.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)


def draft(changes: Sequence[FileChange], diff_name: str, files_folder: str) -> Draft:
    diffs: list[str] = []
    files: dict[str, object] = {}
    contents: dict[str, bytes] = {}
    for change in sorted(changes, key=lambda change: change.path):
        try:
            check_site_path(change.path)
        except ValueError as error:
            raise Refused(f"a patch set can't hold this file: {error}") from None
        old, new = as_text(change.old), as_text(change.new)
        if old and new is not None:
            diffs.append(minimal_diff(change.path, old, new))
            continue
        source = None
        if change.new is not None:
            source = f"{files_folder}/{change.path}"
            contents[source] = change.new
        files[change.path] = (
            source if change.old is None else {"source": source, "base": digest(change.old)}
        )
    entries: dict[str, object] = {}
    if diffs:
        entries["diff"], contents[diff_name] = diff_name, "".join(diffs).encode()
    if files:
        entries["files"] = files
    return Draft(entries, contents)


def prove(patchset: PatchSet, changes: Sequence[FileChange], base: Base) -> Composition:
    """Refuse unless it passes static analysis and gives exactly the bytes of `changes`."""
    composition = compose([patchset], base.tree)
    outcome = composition.outcomes[0]
    if outcome.state != "applies":
        raise Refused(f"the result would not work on {base.label}:\n{outcome.detail}")
    wanted = {change.path: change.new for change in changes}
    if differing := {path for path, _ in wanted.items() ^ composition.files.items()}:
        raise Refused(f"the patch set would not reproduce {listed(differing)}")
    return composition


def to_yaml(entries: Mapping[str, object] | Sequence[object]) -> str:
    return yaml.safe_dump(entries, sort_keys=False, allow_unicode=True, width=sys.maxsize)
