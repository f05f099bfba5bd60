"""Finds patch sets by name: in the project, then among those bundled with sparkctl."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sparkctl.documents import suggestion
from sparkctl.errors import BadInput
from sparkctl.patching.manifest import MANIFEST, load_patchset, manifest_in
from sparkctl.patching.model import PatchSet

_MANIFEST_NAMES = (MANIFEST, "patchset.yml")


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
    shelves = dict.fromkeys([(project / "patchsets").resolve(), bundled_folder()])
    return [each for shelf in shelves for each in sorted(shelf.glob("*")) if _is_patchset(each)]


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
    namesakes = [folder for folder in folders if _name_of(folder) == name]
    if not namesakes:
        folder = _as_folder(reference, project, folders)
        return folder.resolve(), load_patchset(folder)
    versions = []
    for folder in namesakes:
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
