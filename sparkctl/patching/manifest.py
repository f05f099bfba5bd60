"""Reads a patch set's folder: patchset.yaml and the files that it names."""

import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from pydantic import Field, field_validator, model_validator

from sparkctl.documents import Document, find_yaml, load
from sparkctl.errors import BadInput
from sparkctl.patching.changes import changes_of
from sparkctl.patching.diff_reader import BadDiff, as_written
from sparkctl.patching.fields import Sha256, SitePath, check_site_path
from sparkctl.patching.model import Description, Edit, File, PatchSet, Variant

T = TypeVar("T")

MANIFEST = "patchset.yaml"
MAX_FILES_BYTES = 64 << 20
"""For all the files of a patch set together. A diff has the limit of any text."""


class Replacement(Document):
    source: str | None
    """A file in the patch set's folder, or null to delete the destination."""
    base: Sha256 | tuple[Sha256, ...]
    """The SHA-256 of the file that it takes the place of, or a list of them."""


class Changes(Document):
    edits: tuple[Edit, ...] = ()
    """Applied in order, each to the result of the last."""
    diff: str | None = None
    """A unified diff in the patch set's folder; its hunks are edits too."""
    files: dict[SitePath, str | Replacement] = Field(default_factory=dict)
    """Destination in site-packages: source in the patch set's folder."""

    @field_validator("files", mode="before")
    @classmethod
    def _names_each_destination_once(cls, given: object) -> object:
        paths = map(check_site_path, map(str, given)) if isinstance(given, dict) else ()
        for path, times in Counter(paths).items():
            if times > 1:
                raise ValueError(f"{path} is named twice, in different spellings")
        return given

    def is_empty(self) -> bool:
        return not (self.edits or self.diff or self.files)


class Manifest(Changes, Description):
    variants: tuple[Changes, ...] = ()
    """In place of edits, diff and files. The first that fits whole is used."""

    @model_validator(mode="after")
    def _has_changes_in_one_place(self) -> "Manifest":
        if self.variants and not self.is_empty():
            raise ValueError("`variants` takes the place of `edits`, `diff` and `files`")
        if any(changes.is_empty() for changes in self.variants or [self]):
            holder = "each variant" if self.variants else "a patch set"
            raise ValueError(f"{holder} needs `edits`, `diff` or `files`")
        return self


def manifest_in(folder: Path) -> Path:
    return find_yaml(folder / MANIFEST) or folder / MANIFEST


def load_patchset(folder: Path) -> PatchSet:
    manifest = load(manifest_in(folder), Manifest)
    _check_size(folder, manifest)
    description = {field: getattr(manifest, field) for field in Description.model_fields}
    variants = tuple(_load_variant(folder, changes) for changes in manifest.variants or [manifest])
    return PatchSet(**description, variants=variants)


def _load_variant(folder: Path, changes: Changes) -> Variant:
    variant = Variant(
        edits=changes.edits,
        diff=_read(folder, changes.diff, as_written) if changes.diff else None,
        files={path: _load_file(folder, entry) for path, entry in changes.files.items()},
    )
    try:
        changes_of(variant)
    except BadDiff as error:
        raise BadInput(f"{folder / str(changes.diff)}: {error}") from None
    return variant


def _load_file(folder: Path, entry: str | Replacement) -> File:
    if isinstance(entry, str):
        return File(content=_read(folder, entry, Path.read_bytes))
    return File(
        content=None if entry.source is None else _read(folder, entry.source, Path.read_bytes),
        base=(entry.base,) if isinstance(entry.base, str) else entry.base,
    )


def _check_size(folder: Path, manifest: Manifest) -> None:
    """Before any is read. A file that is named twice is held twice."""
    total = 0
    for changes in manifest.variants or [manifest]:
        entries = changes.files.values()
        names = [each if isinstance(each, str) else each.source for each in entries]
        for name in filter(None, [*names, changes.diff]):
            total += _read(folder, name, os.path.getsize)
            if total > MAX_FILES_BYTES:
                raise BadInput(
                    f"{manifest_in(folder)}: with {name!r}, its files are larger than the limit "
                    f"of {MAX_FILES_BYTES >> 20} MiB",
                    "Ship a large library as a wheel, under the play's `packages`.",
                )


def _read(folder: Path, name: str, reader: Callable[[Path], T]) -> T:
    where = f"{manifest_in(folder)}: {name!r}"
    try:
        path = (folder / name).resolve()
        # A stranger's patch set must not be able to ship the controller's own files to hosts.
        if not path.is_relative_to(folder.resolve()):
            raise BadInput(f"{where} is outside the patch set's folder", f"Copy it into {folder}.")
        if not path.is_file():
            raise BadInput(f"{where} is not a file in the patch set's folder")
        return reader(path)
    except (OSError, ValueError, RuntimeError) as error:
        raise BadInput(f"{where} can't be read: {error}") from None
