"""Runs a script once, in the sandbox or, when the user insists, without one."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sparkctl.importer.folders import walk
from sparkctl.importer.scripts.bubblewrap import View, private_folders
from sparkctl.importer.scripts.script import LOCATION, Folder, Layout, Script
from sparkctl.importer.scripts.stage import Stage

_MAX_OUTPUT_BYTES = 1 << 20
_MAX_STARTS = 5


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    arguments: Sequence[str] = ()
    """`{root}` in these, and in the values of `env`, stands for the scratch site-packages."""
    env: Mapping[str, str] = field(default_factory=dict)
    locations: Sequence[Path] = ()
    """More places at which the script expects site-packages."""
    mounts: Mapping[Path, Path] = field(default_factory=dict)
    """For each path at which it expects a file or a folder of its own, the real one."""
    timeout: float = 300
    sandbox: bool = True
    skip_installs: bool = False
    for_play: bool = False
    """Also keep its workspace files and installs, which only a play can hold."""


@dataclass(frozen=True)
class Run:
    exit_code: int | None
    """None when it ran out of time."""
    output: str
    uncaptured: list[tuple[str, str]]
    """The kind and the detail of each thing that it did, or tried, outside site-packages."""
    failures: list[str]
    """The calls of `patch` and `git apply` that failed."""
    workspace: dict[str, bytes] = field(default_factory=dict)
    """With `for_play`, the files that it left in $WORKSPACE_DIR."""
    installs: list[str] = field(default_factory=list)
    """With `for_play`, its calls of pip, apt and the like."""


@dataclass(frozen=True)
class Runner:
    script: Script
    options: RunOptions
    stage: Stage
    original: Path
    bubblewrap: str | None

    def run(self, layout: Layout) -> Run:
        self.stage.clear()
        root = layout.locations[0] if self.bubblewrap else self.stage.site_packages
        folder = self.script.folder if self.bubblewrap else self._redirected_copy()
        places = {
            Folder.SITE_PACKAGES: root,
            Folder.PACKAGE: root / "vllm",
            Folder.SCRIPT_FOLDER: folder,
            Folder.EMPTY_FOLDER: self.stage.empty_folder,
        }
        cwd, env = places[layout.cwd], self._environment(root, places[layout.vllm_root])
        command = [*self.script.interpreter, str(folder / self.script.path.name)]
        command += [word.replace("{root}", str(root)) for word in self.options.arguments]
        if self.bubblewrap:
            exit_code, output = self._sandboxed(self.bubblewrap, layout, command, cwd, env)
        else:
            exit_code, output = _execute(command, cwd, env, self.options.timeout)
        rows = self.stage.journal.read_text(errors="replace").splitlines()
        calls = [(kind, detail) for kind, _, detail in (row.partition("\t") for row in rows)]
        uncaptured = [call for call in calls if call[0] != "failure"] + self._stray_files()
        failures = [detail for kind, detail in calls if kind == "failure"]
        if not self.options.for_play:
            return Run(exit_code, output, uncaptured, failures)
        workspace = self._workspace_files()
        installs = [detail for kind, detail in calls if kind == "install"]
        kept = {("file", f"$WORKSPACE_DIR/{name}") for name in workspace}
        uncaptured = [call for call in uncaptured if call[0] != "install" and call not in kept]
        return Run(exit_code, output, uncaptured, failures, workspace, installs)

    def _sandboxed(
        self, bubblewrap: str, layout: Layout, command: list[str], cwd: Path, env: Mapping[str, str]
    ) -> tuple[int | None, str]:
        """A socket that closes before bubblewrap has covered it fails the start, so start again."""
        view = self._view(layout)
        for _ in range(_MAX_STARTS):
            sandboxed = [bubblewrap, *view.arguments(cwd), *self.stage.helper("watch"), *command]
            exit_code, output = _execute(sandboxed, Path("/"), env, self.options.timeout)
            if exit_code is None or self.stage.started.exists():
                break
        return exit_code, output

    def _environment(self, root: Path, vllm_root: Path) -> dict[str, str]:
        env = self.stage.environment(root) | {"VLLM_ROOT": str(vllm_root)}
        if self.options.skip_installs:
            env["SPARKCTL_SKIP_INSTALLS"] = "1"
        given = self.options.env.items()
        return env | {name: value.replace("{root}", str(root)) for name, value in given}

    def _view(self, layout: Layout) -> View:
        stage = self.stage
        writable = {place.resolve(): stage.site_packages for place in layout.locations}
        writable |= {stage.site_packages: stage.site_packages, stage.run: stage.run}
        if self.script.is_mod:
            shutil.copytree(self.script.folder, stage.script_copy, symlinks=True)
            writable[self.script.folder] = stage.script_copy
        named = [Path(word) for word in self.options.arguments if os.path.isabs(word)]
        visible = [stage.interpreter.prefix, *self._neighbours(), *filter(os.path.isfile, named)]
        read_only = {stage.path: stage.path, stage.original: self.original}
        absent = [python for python in self.script.pythons if not os.path.lexists(python.parent)]
        read_only |= {python.resolve(): stage.python_alias for python in absent}
        read_only |= {place.resolve(): real for place, real in self.options.mounts.items()}
        return View([path.resolve() for path in visible], read_only, writable)

    def _neighbours(self) -> list[Path]:
        """Helpers lie beside a script, or in a folder beside its own."""
        private = private_folders()
        for folder in (self.script.folder.parent, self.script.folder):
            if not any(hidden.is_relative_to(folder) for hidden in private):
                return [folder]
        beside = self.script.folder.iterdir()
        named = [path for path in beside if path.name[0] != "." and self.script.mentions(path.name)]
        return [*named, *(self.script.folder / name for name in self.script.parts)]

    def _redirected_copy(self) -> Path:
        """Without mounts, hard-coded paths can only be pointed at the scratch copy in the text."""
        copy = self.stage.script_copy
        if self.script.is_mod:
            shutil.copytree(self.script.folder, copy)
        else:
            copy.mkdir()
            for path in self.script.folder.iterdir():
                (copy / path.name).symlink_to(path)
        for name, text in self.script.parts.items():
            if (redirected := self._redirect(text)) != text:
                (copy / name).unlink()
                (copy / name).write_bytes(redirected.encode())
                shutil.copymode(self.script.folder / name, copy / name)
        return copy

    def _redirect(self, text: str) -> str:
        scratch = str(self.stage.site_packages)
        text = LOCATION.sub(lambda found: found[0].replace(found[1], scratch[1:]), text)
        for place in (self.original, *self.options.locations):
            text = text.replace(str(place), scratch)
        return text

    def _workspace_files(self) -> dict[str, bytes]:
        """Never through a link, which could lead to any file of the user's."""
        if self.stage.workspace.is_symlink():
            return {}
        return {
            name: Path(entry.path).read_bytes()
            for name, entry in walk(self.stage.workspace, follow_links=False)
            if entry.is_file(follow_symlinks=False)
        }

    def _stray_files(self) -> list[tuple[str, str]]:
        stage = self.stage
        folders = {"$WORKSPACE_DIR": stage.workspace, "~": stage.home, ".": stage.empty_folder}
        return [
            ("file", f"{label}/{name}")
            for label, folder in folders.items()
            for name, _ in walk(folder, follow_links=False)
        ]


def _execute(
    command: Sequence[str], cwd: Path, env: Mapping[str, str], timeout: float
) -> tuple[int | None, str]:
    # A file, since a daemon that the script leaves behind would hold a pipe open.
    with tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(
                command,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        except OSError as error:
            return 127, f"{command[0]}: {error.strerror}"
        try:
            exit_code = process.wait(timeout)
        except subprocess.TimeoutExpired:
            exit_code = None
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(max(0, log.seek(0, os.SEEK_END) - _MAX_OUTPUT_BYTES))
        return exit_code, log.read().decode(errors="replace")
