"""Turns a recipe's mods into patch sets, packages and files, by running each in the sandbox."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path, PurePosixPath

from sparkctl.adopt.draft import PlayDraft
from sparkctl.errors import SparkctlError
from sparkctl.importer.base import Base, folder_base
from sparkctl.importer.folders import files
from sparkctl.importer.importing import Request, capture_source, write_patchset
from sparkctl.importer.scripts.runner import RunOptions

_IN_SANDBOX = RunOptions(sandbox=True, for_play=True, skip_installs=True)
_WORKSPACES = ("/workspace/vllm/", "/workspace/", "/vllm-workspace/", "./")
_ABOUT_AN_INSTALL = re.compile(r"(?im)^[^#\n]*(-packages|_packages|_root\b|import vllm|vllm/)")


def edits_an_install(mod: Path) -> bool:
    """False only for a mod that plainly does no more than copy files or install packages."""
    if not mod.is_dir() or any(name.endswith((".patch", ".diff")) for name in files(mod)):
        return True
    scripts = [mod / name for name in files(mod) if name.endswith((".sh", ".py"))]
    return any(_ABOUT_AN_INSTALL.search(path.read_text(errors="replace")) for path in scripts)


def take_mods(draft: PlayDraft, base: Base | None, staging: Path) -> None:
    """Patch sets are written under `staging`. Without a `base`, none can be made."""
    workspace: dict[str, bytes] = {}
    with tempfile.TemporaryDirectory(prefix="sparkctl-") as nothing:
        empty = replace(folder_base(Path(nothing)), label="an empty install")
        for mod in draft.mods:
            name = re.sub(r"[^\w.-]+", "-", mod.name.removesuffix(".zip"), flags=re.ASCII)
            request = Request(source=mod, name=name.lstrip("._-"), project=staging, run=_IN_SANDBOX)
            if base is None and edits_an_install(mod):
                draft.left_out.append(
                    f"the mod {mod.name}: it edits vLLM, and the version in {draft.image} is not "
                    "known here. Adopt the recipe with --vllm VERSION, --root or --hosts"
                )
                continue
            try:
                workspace |= _take_mod(request, base or empty, draft)
            except SparkctlError as error:
                draft.left_out.append(f"the mod {mod.name}: {error.message}")
    _take_named_files(draft, workspace)


def _take_mod(request: Request, base: Base, draft: PlayDraft) -> dict[str, bytes]:
    request.check()
    capture = capture_source(request, base)
    if capture.changes:
        write_patchset(request, capture, base)
        draft.patchsets.append(request.name)
        draft.notes.append(f"the patch set {request.name} was made against {base.label}")
    for install in capture.installs:
        if not draft.take_install(install.split()):
            capture.warnings.append(f"`{install}` is more than `packages` can say")
    draft.left_out += [f"in the mod {request.name}, {each}" for each in capture.warnings]
    return capture.workspace


def _take_named_files(draft: PlayDraft, workspace: dict[str, bytes]) -> None:
    """Only those that the server is told about, so a mod can't put what it likes in the project."""
    # Launchers copy each mod's own folder into the container, and a recipe may point into it.
    shipped = {
        f"mods/{mod.name}/{name}": mod / name
        for mod in filter(Path.is_dir, draft.mods)
        for name in files(mod)
        if (mod / name).resolve().is_relative_to(mod.resolve())
    }
    for value in draft.values():
        prefix = next((each for each in _WORKSPACES if value.startswith(each)), "")
        path = str(PurePosixPath(value.removeprefix(prefix)))
        if path in workspace or path in shipped:
            draft.files[path] = workspace[path] if path in workspace else shipped[path].read_bytes()
            draft.replace_path(value, path)
    for path in workspace.keys() - draft.files.keys():
        draft.notes.append(f"a mod also writes {path}, which no argument or variable names")
