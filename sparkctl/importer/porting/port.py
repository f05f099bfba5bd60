"""Makes a patch set's variant for another version of vLLM, or leaves conflicts to resolve."""

import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from sparkctl.documents import read_text
from sparkctl.errors import BadInput, Refused
from sparkctl.importer.base import Base
from sparkctl.importer.capture import FileChange, as_text, is_leftover, listed
from sparkctl.importer.draft import draft, prove
from sparkctl.importer.folders import files, replacing
from sparkctl.importer.porting.carry import Carrier
from sparkctl.importer.porting.manifest_text import with_variant
from sparkctl.importer.porting.merge import first_marker
from sparkctl.importer.porting.moved import Upgrade
from sparkctl.patching import Composition, PatchSet, bundled_folder, compose, load_patchset
from sparkctl.patching.manifest import manifest_in

_DELETED = ".deleted"


@dataclass(frozen=True)
class Ported:
    state: Literal["ported", "unneeded", "conflict"]
    folder: Path
    """The patch set, or for a conflict, the files to resolve."""
    notes: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Port:
    source: Path
    """The patch set's folder."""
    project: Path
    upgrade: Upgrade

    def start(self) -> Ported:
        patchset = load_patchset(self.source)
        old, new = self.upgrade.old, self.upgrade.new
        outcome = _compose(patchset, new).outcomes[0]
        if outcome.state != "conflict":
            result = "applies as it is" if outcome.state == "applies" else "has nothing to do"
            note = f"{patchset.name} {result} on {new.label}: {outcome.detail}"
            return Ported("unneeded", self.source, [note, *self._beyond_requires(patchset)])
        if self._work_folder.exists():
            raise BadInput(
                f"{self._work_folder} holds a port in progress",
                "Finish it with --continue, or delete the folder to start again.",
            )
        before = _compose(patchset, old)
        if before.outcomes[0].state != "applies":
            raise Refused(
                f"{patchset.name} does not apply to {old.label}: {before.outcomes[0].detail}",
                "--from names a version that it applies to.",
            )
        changes = [
            FileChange(path, before.pristine[path], new) for path, new in before.files.items()
        ]
        carried = Carrier(patchset.name, self.upgrade).carry(changes)
        if "left out optional" in before.outcomes[0].detail:
            carried.notes.append(f"only what applies to {old.label} is carried over")
        if carried.conflicts:
            conflicts = list(dict.fromkeys(carried.conflicts))
            return self._leave_conflicts(carried.files, carried.notes, conflicts)
        try:
            return self._finish(carried.files, carried.notes)
        except Refused as fault:
            return self._leave_conflicts(carried.files, carried.notes, [fault.message])

    def resume(self) -> Ported:
        """Each file in the work folder, backups aside, is taken as the patched file of its path."""
        if not self._work_folder.is_dir():
            raise BadInput(f"there is no port in progress in {self._work_folder}")
        resolved: dict[str, bytes | None] = {}
        names = files(self._work_folder)
        backups = set(filter(is_leftover, names))
        for name in sorted(set(names) - backups):
            content = None if name.endswith(_DELETED) else (self._work_folder / name).read_bytes()
            resolved[name.removesuffix(_DELETED)] = content
        if markers := _markers(resolved):
            return Ported("conflict", self._work_folder, conflicts=markers)
        ported = self._finish(
            resolved, [f"left out backup files: {listed(backups)}"] if backups else []
        )
        shutil.rmtree(self._work_folder)
        return ported

    def _finish(self, patched: Mapping[str, bytes | None], notes: list[str]) -> Ported:
        new = self.upgrade.new
        results = (FileChange(path, new.read(path), content) for path, content in patched.items())
        changes = [change for change in results if change.old != change.new]
        if not changes:
            return Ported("unneeded", self.source, [*notes, f"{new.label} has all of its changes"])
        name = self._unused_name()
        variant = draft(changes, f"{name}.diff", name)
        comment = f"Ported from {_version(self.upgrade.old)} to {_version(new)}."
        with replacing(self._destination) as folder:
            shutil.copytree(self.source, folder, symlinks=True, dirs_exist_ok=True)
            variant.write(folder)
            manifest = manifest_in(folder)
            text = with_variant(read_text(manifest), variant.entries, comment)
            manifest.unlink()  # It may be a link to a file that others share.
            manifest.write_bytes(text.encode())
            patchset = load_patchset(folder)
            prove(_unrestricted(patchset), changes, new)
        if self._destination != self.source:
            notes = [*notes, "the project now has its own copy of this bundled patch set"]
        return Ported("ported", self._destination, [*notes, *self._beyond_requires(patchset)])

    def _leave_conflicts(
        self, patched: Mapping[str, bytes | None], notes: list[str], conflicts: list[str]
    ) -> Ported:
        with replacing(self._work_folder) as folder:
            for path, content in patched.items():
                file = folder / (path + _DELETED if content is None else path)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content or b"")
        return Ported("conflict", self._work_folder, notes, [*conflicts, *_markers(patched)])

    def _beyond_requires(self, patchset: PatchSet) -> list[str]:
        if patchset.is_meant_for(self.upgrade.new.tree.vllm_version):
            return []
        return [f"`requires: {patchset.requires}` still rules out {self.upgrade.new.label}"]

    def _unused_name(self) -> str:
        name = _version(self.upgrade.new)
        while (self.source / name).exists() or (self.source / f"{name}.diff").exists():
            name += "-new"
        return name

    @property
    def _destination(self) -> Path:
        own = self.project.resolve() / "patchsets" / self.source.name
        is_bundled = self.source.parent == bundled_folder()
        return own if is_bundled else self.source

    @property
    def _work_folder(self) -> Path:
        """Beside the patch set, so that the patch set itself is never in a half-done state."""
        return self._destination.with_name(f"{self.source.name}.port-{_version(self.upgrade.new)}")


def _compose(patchset: PatchSet, base: Base) -> Composition:
    return compose([_unrestricted(patchset)], base.tree)


def _unrestricted(patchset: PatchSet) -> PatchSet:
    return patchset.model_copy(update={"requires": None})


def _version(base: Base) -> str:
    return re.sub(r"[^\w.+-]", "-", base.tree.vllm_version or base.folder.name)


def _markers(patched: Mapping[str, bytes | None]) -> list[str]:
    lines = {path: first_marker(as_text(content) or "") for path, content in patched.items()}
    return [f"{path}:{line}: conflict marker" for path, line in lines.items() if line]
