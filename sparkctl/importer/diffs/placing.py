"""Works out where in site-packages a diff's paths belong."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sparkctl.errors import Refused
from sparkctl.importer.base import Base
from sparkctl.importer.capture import listed
from sparkctl.importer.folders import files
from sparkctl.patching import FileDiff

_UP_TO_SITE_PACKAGES = re.compile(r"^(.*/)?(site|dist)-packages/")


@dataclass(frozen=True)
class Placement:
    """Like `patch -p STRIP -d FOLDER`, once any a/ and b/ are gone."""

    strip: int = 0
    folder: str = ""

    def path(self, name: str) -> str:
        if _UP_TO_SITE_PACKAGES.match(name):
            return _UP_TO_SITE_PACKAGES.sub("", name)
        parts = _parts(name)
        return "/".join([*_parts(self.folder), *parts[min(self.strip, len(parts) - 1) :]])

    def place(self, file: FileDiff) -> FileDiff:
        return replace(
            file, old=file.old and self.path(file.old), new=file.new and self.path(file.new)
        )


def find_placement(diff: Sequence[FileDiff], base: Base, folder: str | None) -> Placement:
    """The one under which most of the files exist."""
    depth = max((len(_parts(name)) for file in diff for name in _names(file)), default=1)
    direct = [Placement(strip, folder or "") for strip in range(depth)]
    best = max(direct, key=lambda placement: _score(placement, diff, base))
    if folder is not None or any(_score(best, diff, base)):
        return best
    return _within_package(diff, base) or best


def _within_package(diff: Sequence[FileDiff], base: Base) -> Placement | None:
    """For a diff made inside vllm/, or deeper still."""
    changed = next((file for file in diff if file.old and file.new), None)
    if changed is None:
        return None
    installed = files(base.folder)
    parts = _parts(changed.new or "")
    for strip in range(len(parts)):
        ending = "/" + "/".join(parts[strip:])
        folders = [path.removesuffix(ending) for path in installed if path.endswith(ending)]
        candidates = [Placement(strip, folder) for folder in folders]
        fitting = [each for each in candidates if _has_hunks(each.place(changed), base)]
        if len(fitting) > 1:
            raise Refused(
                f"{changed.new} could be in any of {listed(each.folder for each in fitting)}",
                "Choose one with --directory.",
            )
        if fitting or len(candidates) == 1:
            return (fitting or candidates)[0]
    return None


def _score(placement: Placement, diff: Sequence[FileDiff], base: Base) -> tuple[int, int]:
    """How many of the files exist; and for new ones, how many of their packages."""
    paths = {path for file in diff for path in _names(placement.place(file))}
    packages = [path.partition("/")[0] for path in paths if "/" in path]
    return (
        sum(os.path.isfile(base.folder / path) for path in paths),
        sum(os.path.isdir(base.folder / package) for package in packages),
    )


def _has_hunks(file: FileDiff, base: Base) -> bool:
    content = base.read(file.new or "") or b""
    return all(hunk.old in content for hunk in file.hunks)


def _names(file: FileDiff) -> list[str]:
    return [name for name in (file.old, file.new) if name]


def _parts(name: str) -> list[str]:
    return [part for part in name.split("/") if part not in ("", ".")]
