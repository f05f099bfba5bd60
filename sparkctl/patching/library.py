"""The patch sets of a project and those bundled with sparkctl: finds them, and starts new ones."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sparkctl.documents import suggestion
from sparkctl.errors import BadInput, Refused
from sparkctl.patching.fields import check_name
from sparkctl.patching.manifest import MANIFEST, load_patchset, manifest_in
from sparkctl.patching.model import PatchSet

_MANIFEST_NAMES = (MANIFEST, "patchset.yml")
_EXAMPLE_MANIFEST = """\
name: "{name}"
version: "0.1.0"
summary: Say in one line what this changes.
# requires: ">=0.23,<0.36"

# Paths are relative to site-packages, and each `find` must occur exactly once.
# After `|2`, what is indented by more than two spaces keeps the rest, as Python needs.
edits:
  - file: vllm/v1/core/kv_cache_manager.py
    find: |2
              self.enable_caching = enable_caching
    replace: |2
              self.enable_caching = enable_caching
              print("{name} engaged", flush=True)

# diff: fix.diff
# files: {{vllm/my_kernel.py: my_kernel.py}}
# upstream: [{{file: vllm/v1/core/kv_cache_manager.py, contains: "text of upstream's own fix"}}]
# exercise: [{{prompt: Hi, max_tokens: 4}}]

# A rollout is undone unless each of these regexes appears in the server's log.
confirm:
  - '{pattern} engaged'
"""
_EXAMPLE_README = """\
# {name}

## The problem

## Who needs it

## Settings

## Evidence
"""


@dataclass(frozen=True)
class Entry:
    reference: str
    origin: Literal["project", "bundled"]
    folder: Path
    patchset: PatchSet | None
    error: str | None
    """Why it could not be loaded."""


def bundled_folder() -> Path:
    package = Path(__file__).resolve().parents[1]
    in_wheel = package / "bundled"
    return in_wheel if in_wheel.is_dir() else package.parent / "patchsets"


def patchset_folders(project: Path) -> list[Path]:
    """Every patch set's folder, in the order of look-up."""
    roots = dict.fromkeys([(project / "patchsets").resolve(), bundled_folder()])
    return [each for root in roots for each in sorted(root.glob("*")) if _is_patchset(each)]


def catalogue(project: Path) -> list[Entry]:
    """All that a name can stand for, by name. One bad file does not hide the others."""
    entries: dict[str, Entry] = {}
    for folder in patchset_folders(project):
        entries.setdefault(folder.name, _entry(folder))
    return [entries[reference] for reference in sorted(entries)]


def find_patchset(reference: str, project: Path) -> PatchSet:
    return locate_patchset(reference, project)[1]


def locate_patchset(reference: str, project: Path) -> tuple[Path, PatchSet]:
    """Find and load NAME, NAME@VERSION or a folder, which is relative to the project."""
    name, pinned, version = reference.partition("@")
    folders = patchset_folders(project)
    same_name = [folder for folder in folders if _name_of(folder) == name]
    if not same_name:
        folder = _as_folder(reference, project, folders)
        return folder.resolve(), load_patchset(folder)
    versions = []
    for folder in same_name:
        patchset = _load_named(folder)
        if not pinned or patchset.version == version:
            return folder, patchset
        versions.append(f"{patchset.version} ({folder})")
    raise BadInput(
        f"patch set {name} has no version {version!r}; there is {', '.join(versions)}",
        f"Change the pin, or keep that version in patchsets/{name}@{version}/.",
    )


def _entry(folder: Path) -> Entry:
    origin: Literal["project", "bundled"] = (
        "bundled" if folder.parent == bundled_folder() else "project"
    )
    try:
        return Entry(folder.name, origin, folder, _load_named(folder), None)
    except BadInput as error:
        return Entry(folder.name, origin, folder, None, str(error))


def _is_patchset(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in _MANIFEST_NAMES)


def _name_of(folder: Path) -> str:
    """Older versions can be kept beside the current one, as NAME@VERSION."""
    return folder.name.partition("@")[0]


def _load_named(folder: Path) -> PatchSet:
    patchset = load_patchset(folder)
    if patchset.name != _name_of(folder):
        raise BadInput(
            f"{manifest_in(folder)}: the name is {patchset.name}, but the folder is {folder.name}",
            "Make them the same.",
        )
    return patchset


def _as_folder(reference: str, project: Path, known: list[Path]) -> Path:
    path = project / os.path.expanduser(reference)
    path = path.parent if path.name in _MANIFEST_NAMES else path
    if reference and _is_patchset(path):
        return path
    for folder in (path, project / "patchsets" / reference):
        if reference and os.path.isdir(folder):
            raise BadInput(f"{folder} has no {MANIFEST}")
    guess = suggestion(reference.partition("@")[0], map(_name_of, known))
    raise BadInput(
        f"there is no patch set {reference!r} in {project / 'patchsets'} or among the bundled ones",
        guess or "`sparkctl patchset list` shows them all.",
    )


def create_patchset(name: str, project: Path) -> Path:
    try:
        folder = project / "patchsets" / check_name(name)
    except ValueError as error:
        raise BadInput(str(error)) from None
    try:
        folder.parent.mkdir(exist_ok=True)
        if folder.exists():
            raise BadInput(f"{folder} exists already", "Choose another name.")
        folder.mkdir()
        manifest = _EXAMPLE_MANIFEST.format(name=name, pattern=name.replace(".", r"\."))
        (folder / MANIFEST).write_text(manifest, encoding="utf-8")
        (folder / "README.md").write_text(_EXAMPLE_README.format(name=name), encoding="utf-8")
    except OSError as error:
        raise Refused(f"{folder} can't be written: {error.strerror}") from None
    return folder
