"""Writes a release in the forms that other launchers take."""

import json
import os
import re
import shlex
from pathlib import Path

from sparkctl.agent.hashing import digest_or_none
from sparkctl.agent.modfolder import Options, write_mod_folder
from sparkctl.errors import BadInput, Refused
from sparkctl.importer.capture import listed
from sparkctl.importer.diffs import EXPORT_MARK
from sparkctl.importer.folders import replacing
from sparkctl.patching import Composition, unified_diff

_COPY = re.compile(
    rf'^{EXPORT_MARK}.*\nCOPY (?:\[(?P<quoted>"(?:[^"\\\n]|\\")+"), |(?P<plain>\S+) )', re.MULTILINE
)


def write_mod(release: Composition, folder: Path, python: str) -> None:
    """Replaces an earlier export, and no other folder."""
    files = {
        path: (digest_or_none(old), release.files[path]) for path, old in release.pristine.items()
    }
    try:
        if folder.exists() and any(folder.iterdir()) and not _is_export(folder):
            raise BadInput(f"{folder} holds other files", "Name a new folder with --output.")
        with replacing(folder.resolve()) as new:
            write_mod_folder(new, release.id, files, Options(python=python))
            (new / "README.md").write_text(f"{_heading(release)}\n", encoding="utf-8")
    except OSError as error:
        raise BadInput(f"{folder} can't be written: {error.strerror}") from None


def dockerfile_lines(release: Composition, mod_folder: Path) -> str:
    """For a build whose context is the working folder."""
    source = os.path.relpath(mod_folder)
    if source.split("/")[0] == ".." or set(source) & set("$*?[\\\n\t"):
        raise BadInput(
            f"a Dockerfile can't copy {mod_folder}",
            "Give --output a plain name within this folder, the build's context.",
        )
    in_image = f"/opt/sparkctl-mod/{release.id}"  # its own, or a later export would undo it
    paths = [source, in_image]
    copy = (
        " ".join(paths) if shlex.quote(source) == source else json.dumps(paths, ensure_ascii=False)
    )
    return f"{_heading(release)}\nCOPY {copy}\nRUN sh {in_image}/run.sh\n"


def mod_of_dockerfile(source: Path) -> Path | None:
    """The folder that the lines copy, if `source` holds what `dockerfile_lines` gave."""
    found = _COPY.search(source.read_text(errors="replace")) if source.is_file() else None
    if found is None:
        return None
    name = json.loads(found["quoted"]) if found["quoted"] else found["plain"]
    for context in (source.parent, Path.cwd()):
        if _is_export(context / name):
            return (context / name).resolve()
    raise BadInput(f"{source} copies the mod folder {name}, which is not beside it")


def write_diff(release: Composition, file: Path) -> None:
    """Replaces an earlier export, and no other file."""
    diff = as_diff(release)
    try:
        if file.is_file() and file.stat().st_size and not _is_marked(file):
            raise BadInput(f"{file} exists, and is no export", "Name a new file with --output.")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(diff)
    except OSError as error:
        raise BadInput(f"{file} can't be written: {error.strerror}") from None


def as_diff(release: Composition) -> bytes:
    """For `patch -p1` or `git apply` in site-packages."""
    sides = [*release.files.items(), *release.pristine.items()]
    if binary := [path for path, content in sides if b"\0" in (content or b"")]:
        raise Refused(f"a diff can't carry binary files: {listed(binary)}", "Use --format mod.")
    diff = unified_diff(release.pristine, release.files)
    return f"{_heading(release)}\n{diff}".encode(errors="surrogateescape")


def _heading(release: Composition) -> str:
    applied = [f"{one.name}@{one.version}" for one in release.outcomes if one.state == "applies"]
    return f"{EXPORT_MARK}: release {release.id} ({', '.join(applied) or 'env only'})"


def _is_export(folder: Path) -> bool:
    return _is_marked(folder / "README.md")


def _is_marked(file: Path) -> bool:
    return file.is_file() and file.read_bytes().startswith(EXPORT_MARK.encode())
