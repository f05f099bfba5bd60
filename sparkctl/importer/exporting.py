"""Writes a release in the forms that other launchers take."""

import json
import os
import shlex
from pathlib import Path

from sparkctl.agent.modfolder import Options, write_mod_folder
from sparkctl.errors import BadInput, Refused
from sparkctl.importer.capture import listed
from sparkctl.importer.diffs.reading import EXPORT_MARK
from sparkctl.importer.folders import replacing
from sparkctl.patching import Composition, unified_diff
from sparkctl.patching.changes import sha256

_IN_IMAGE = "/opt/sparkctl-mod"


def require_exportable(release: Composition, target: str) -> None:
    if release.refused:
        details = [outcome.detail for outcome in release.outcomes if outcome.state == "conflict"]
        raise Refused("\n".join([f"the release does not fit {target}", *details]))
    if not release.files:
        details = [f"{each.name}: {each.state}: {each.detail}" for each in release.outcomes]
        raise Refused("\n".join([f"the release changes nothing in {target}", *details]))


def write_mod(release: Composition, folder: Path, python: str = "python3") -> None:
    """Replaces an earlier export, and no other folder."""
    files = {
        path: (None if old is None else sha256(old), release.files[path])
        for path, old in release.pristine.items()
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
    if source.split("/")[0] == ".." or set(source) & set("$*?[\\"):
        raise BadInput(
            f"a Dockerfile can't copy {mod_folder}",
            "Give --output a plain name within this folder, the build's context.",
        )
    paths = [source, _IN_IMAGE]
    copy = " ".join(paths) if shlex.quote(source) == source else json.dumps(paths)
    return f"{_heading(release)}\nCOPY {copy}\nRUN sh {_IN_IMAGE}/run.sh\n"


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
    readme = folder / "README.md"
    return readme.is_file() and readme.read_bytes().startswith(EXPORT_MARK.encode())
