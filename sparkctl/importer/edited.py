"""Compares a tree that someone has edited with the pristine one."""

from collections import defaultdict
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from sparkctl.agent.hashing import digest
from sparkctl.errors import BadInput, Refused
from sparkctl.importer.base import Base
from sparkctl.importer.capture import (
    Capture,
    FileChange,
    check_size,
    is_metadata,
    is_repository_only,
    listed,
)
from sparkctl.importer.folders import files
from sparkctl.patching.manifest import MAX_FILES_BYTES


def compare(source: Path, base: Base) -> Capture:
    """`source` is a site-packages folder, a checkout, a package, or only the edited files."""
    prefix = _package_prefix(source, base)
    found = {prefix + name: source / name for name in files(source)}
    installed = list(metadata.distributions(path=[str(source.parent if prefix else source)]))
    _require_same_version(installed, source, base)
    capture = Capture()
    by_top = defaultdict(list)
    for path in found:
        by_top[path.partition("/")[0]].append(path)
    if not any((base.folder / top).exists() for top in by_top):
        raise BadInput(
            f"{source} has no run.sh, and no package that {base.label} has",
            "An edited tree is a site-packages folder, or the vllm folder in one.",
        )
    is_checkout = any(name in by_top for name in ("setup.py", "pyproject.toml"))
    owned = {file.parts[0] for one in installed for file in one.files or ()}
    foreign, changes = [], []
    for top, paths in by_top.items():
        if is_metadata(top):
            continue
        if (base.folder / top).exists():
            edits = _edits({path: found[path] for path in paths}, base, capture)
            changes += edits + _deletions(prefix or f"{top}/", paths, len(edits), base, capture)
        elif is_checkout or top in owned or is_repository_only(paths[0]):
            foreign.append(top)
        else:
            check_size(source / top, sum(found[path].stat().st_size for path in paths))
            changes += [FileChange(path, None, found[path].read_bytes()) for path in paths]
    if foreign:
        capture.notes.append(f"left out, since {base.label} lacks them: {listed(foreign)}")
    capture.keep(changes)
    return capture


def _package_prefix(source: Path, base: Base) -> str:
    if (source / "vllm").is_dir():
        return ""
    if (base.folder / source.name).is_dir():
        return f"{source.name}/"
    return _place_in_vllm(source, base) if (source / "__init__.py").is_file() else ""


def _place_in_vllm(package: Path, base: Base) -> str:
    """A copy of vllm/, or of a folder in it, belongs where most of its files are."""
    if not (base.folder / "vllm").is_dir():
        return ""
    installed, names = {f"vllm/{name}" for name in files(base.folder / "vllm")}, files(package)
    folders = {path.rpartition("/")[0] for path in installed}
    scores = {
        folder: (
            sum(f"{folder}/{name}" in installed for name in names),
            folder.endswith(f"/{package.name}"),
        )
        for folder in folders
    }
    highest = max(scores.values(), default=None)
    best = [folder for folder in folders if scores[folder] == highest]
    if len(best) != 1:
        raise BadInput(
            f"{package} could be a copy of any of {listed(best)}",
            "Put it under its full path, as in edited/vllm/v1, and import `edited`.",
        )
    return f"{best[0]}/"


def _require_same_version(
    installed: Sequence[metadata.Distribution], source: Path, base: Base
) -> None:
    expected = base.tree.vllm_version
    for one in installed:
        if one.name == "vllm" and expected and _public(one.version) != _public(expected):
            raise Refused(
                f"{source} is vLLM {one.version} and {base.label} is {expected}, "
                "so the difference would include upstream's own changes",
                f"Compare it with its own version: --vllm {_public(one.version)}",
            )


def _public(version: str) -> str:
    return version.partition("+")[0]


def _edits(found: dict[str, Path], base: Base, capture: Capture) -> list[FileChange]:
    """A wheel's or a host's copy lacks the libraries, but its RECORD still knows them."""
    huge = {path for path, file in found.items() if file.stat().st_size > MAX_FILES_BYTES}
    if huge:
        capture.notes.append(f"too large for a patch set, so not compared: {listed(huge)}")
    found = {path: file for path, file in found.items() if path not in huge}
    pristine = base.tree.read(list(found))
    recorded = base.tree.recorded([path for path in found if pristine[path] is None])
    changes, unknown = [], []
    for path, file in found.items():
        content = file.read_bytes()
        if recorded.get(path) is None:
            changes.append(FileChange(path, pristine[path], content))
        elif recorded[path] != digest(content):
            unknown.append(path)
    if unknown:
        capture.warnings.append(f"not captured: another build of {listed(unknown)}")
    return [change for change in changes if change.old != change.new]


def _deletions(
    folder: str, present: Sequence[str], edited: int, base: Base, capture: Capture
) -> list[FileChange]:
    """A missing file was deleted only if the folder is a whole copy, and not just the edits."""
    if not (base.folder / folder).is_dir():
        return []
    stock = {folder + name for name in files(base.folder / folder) if name.endswith(".py")}
    missing = sorted(stock - {*present, f"{folder}_version.py"})
    if missing and (edited == len(present) or 2 * len(missing) > len(stock)):
        capture.notes.append(f"only part of {folder} is there, so no file counts as deleted")
        return []
    return [
        FileChange(path, old, None)
        for path, old in base.tree.read(missing).items()
        if old is not None
    ]
