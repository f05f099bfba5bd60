"""Written by sparkctl. Applies the release beside this file to vLLM's files, all or nothing.

This script stands alone: it runs in containers that have Python and no sparkctl.

A container can outlive a start, and so hold an earlier release. What was replaced is therefore
kept under SITE_PACKAGES/.sparkctl, and every run leads from there to the release of the day.
Each mod folder keeps its own, or one would take out what another has applied.
"""

from __future__ import annotations

import contextlib
import glob
import hashlib
import importlib.util
import json
import os
import shutil
import sys
import time
from pathlib import Path
from typing import Any

RELEASE, PENDING, LEASE, OPTIONS = "release.json", "pending.json", "lease.json", "options.json"
KEPT = ".sparkctl/mod"
JOURNAL = "journal.json"
CLOCK_SKEW = 30

Document = dict[str, Any]


class Failure(Exception):
    pass


class Mismatch(Failure):
    pass


def main(folder: Path) -> None:
    release, options = due_release(folder), load(folder / OPTIONS)
    tree = Tree(site_packages(), folder, options)
    try:
        tree.move_to(release)
    except Mismatch as mismatch:
        if options["on_mismatch"] != "stock":
            raise
        tree.move_to({"release": "stock", "files": {}})
        say(f"{mismatch}\nServing UNPATCHED, because on_mismatch is stock.")
    else:
        say(f"release {release['release']} is in {tree.root} ({len(release['files'])} files)")


def due_release(folder: Path) -> Document:
    """The boot gate: a pending release starts only while its rollout is still watching."""
    with contextlib.suppress(FileNotFoundError, Failure):
        if lease_runs(load(folder / LEASE)):
            return load(folder / PENDING)
    return load(folder / RELEASE)


def lease_runs(lease: Document) -> bool:
    uptime = time.clock_gettime(time.CLOCK_BOOTTIME)
    if lease["boot_id"] == Path("/proc/sys/kernel/random/boot_id").read_text().strip():
        return bool(uptime < lease["deadline"])
    # A cluster's launcher copies the head's folder to the workers, which share only the time of
    # day with it. A lease from before this machine's boot was cut short by that boot.
    if "travels" not in lease:
        return False
    age = time.time() - lease["travels"]["renewed_at"]
    return bool(-CLOCK_SKEW < age < min(uptime, lease["travels"]["seconds"]))


def site_packages() -> Path:
    if os.environ.get("SPARKCTL_SITE_PACKAGES"):
        return Path(os.environ["SPARKCTL_SITE_PACKAGES"])
    spec = importlib.util.find_spec("vllm")
    if spec is None or spec.origin is None:
        raise Failure(f"{sys.executable} has no vllm. Set SPARKCTL_SITE_PACKAGES to its folder.")
    return Path(spec.origin).parent.parent


class Tree:
    def __init__(self, root: Path, mod: Path, options: Document) -> None:
        self.root, self.contents, self.shared_files = root, mod / "files", options["shared_files"]
        own = KEPT if options["is_live"] else f"{KEPT}-{short(digest(os.fsencode(mod)))}"
        self.kept = root / own
        journal = self.kept / JOURNAL
        is_ours = digest(read(journal)) not in (None, options["image_journal"])
        self.journal: Document = load(journal) if is_ours else {}
        """For each path, its `old` hash and those that this script may have `placed` there."""

    def move_to(self, release: Document) -> None:
        files = release["files"]
        found = {path: digest(read(self.root / path)) for path in sorted({*self.journal, *files})}
        goals = {path: self.goal(path, now, files.get(path)) for path, now in found.items()}
        self.refuse_strangers(release, found, goals)
        moves = {path: goal for path, goal in goals.items() if goal != found[path]}
        if moves:
            self.swap(moves, found)
            self.record({p: {"old": f["old"], "placed": [f["new"]]} for p, f in files.items()})
        for path in found:
            purge_bytecode(self.root / path)

    def original(self, path: str, now: str | None) -> str | None:
        entry = self.journal.get(path)
        # Later mods run at every start, so they will make their edits of a shared file again.
        is_ours = entry and (now in entry["placed"] or path in self.shared_files)
        return self.journal[path]["old"] if is_ours else now

    def goal(self, path: str, now: str | None, planned: Document | None) -> Any:
        if planned is None:
            return self.original(path, now)
        return now if self.edited_by_later_mod(path, now, planned) else planned["new"]

    def edited_by_later_mod(self, path: str, now: str | None, planned: Document) -> bool:
        placed = self.journal.get(path, {}).get("placed")
        return path in self.shared_files and placed == [planned["new"]] and now != planned["old"]

    def refuse_strangers(self, release: Document, found: Document, goals: Document) -> None:
        strangers = {
            path: f"  {path}: expected {short(planned['old'])}, found {short(found[path])}"
            for path, planned in release["files"].items()
            if goals[path] != found[path] and self.original(path, found[path]) != planned["old"]
        }
        if strangers:
            # The first line says it all, since a report quotes only that.
            raise Mismatch(
                f"release {release['release']} was not applied: {min(strangers)} is not the file "
                "that it was planned against. Another mod may have got there first: put this one "
                "before all others. If the image has changed, plan the release again.\n"
                + "\n".join(strangers.values())
            )

    def swap(self, moves: Document, found: Document) -> None:
        """All that can run out of space comes first; then there are only renames."""
        staging = self.kept / "staging"
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        steps = []
        for number, (path, goal) in enumerate(moves.items()):
            target, now = self.root / path, found[path]
            content = read(target)
            if content is not None:
                write(self.kept / str(now), content)
            new = self.stage(goal, staging / f"{number}.new", target)
            steps.append((target, new, self.stage(now, staging / f"{number}.old", target)))
        self.record({**self.journal, **{p: self.entry(p, found[p], moves[p]) for p in moves}})
        for done, (target, new, _) in enumerate(steps):
            try:
                self.place(new, target)
            except OSError:
                for earlier, _, old in steps[:done]:
                    self.place(old, earlier)
                raise
        shutil.rmtree(staging)

    def entry(self, path: str, now: str | None, goal: str | None) -> Document:
        return {"old": self.original(path, now), "placed": [now, goal]}

    def stage(self, wanted: str | None, staged: Path, target: Path) -> Path | None:
        if wanted is None:
            return None
        for source in (self.contents / wanted, self.kept / wanted):
            content = read(source)
            if content is not None and digest(content) == wanted:
                write(staged, content)
                copy_rights(target, staged)
                return staged
        raise Failure(f"the content for {target} is damaged or missing: {self.contents / wanted}")

    def place(self, staged: Path | None, target: Path) -> None:
        purge_bytecode(target)
        if staged is not None:
            target.parent.mkdir(parents=True, exist_ok=True)
            os.replace(staged, target)
            return
        target.unlink()
        with contextlib.suppress(OSError):
            (target.parent / "__pycache__").rmdir()
        with contextlib.suppress(OSError):  # An empty folder would import, as a namespace package.
            os.removedirs(target.parent)

    def record(self, journal: Document) -> None:
        write(self.kept / JOURNAL, json.dumps(journal).encode())
        self.journal = journal


def purge_bytecode(source: Path) -> None:
    if source.suffix != ".py":
        return
    own_cache = Path(importlib.util.cache_from_source(str(source))).parent
    for cache in {source.parent / "__pycache__", own_cache}:
        for stale in cache.glob(f"{glob.escape(source.stem)}.*.pyc"):
            stale.unlink()


def copy_rights(model: Path, path: Path) -> None:
    if not model.exists():
        path.chmod(0o644)
        return
    with contextlib.suppress(PermissionError):
        os.chown(path, model.stat().st_uid, model.stat().st_gid)
    shutil.copymode(model, path)


def write(path: Path, content: bytes) -> None:
    partial = path.with_name(path.name + ".partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    os.replace(partial, path)


def read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None


def load(path: Path) -> Document:
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise Failure(f"{path} is damaged: {error}") from None


def digest(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()


def short(hash_: str | None) -> str:
    return hash_[:12] if hash_ else "no file"


def say(text: str) -> None:
    for line in text.splitlines():
        print(f"[sparkctl] {line}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    os.umask(0o022)
    try:
        main(Path(__file__).resolve().parent)
    except (Failure, OSError) as problem:
        say(f"ERROR: {problem}")
        if isinstance(problem, PermissionError):
            say("Run this mod as a user who may write to site-packages, such as root.")
        sys.exit(1)
