"""Records what a script does to a scratch copy of an install."""

import ast
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from sparkctl.agent.redaction import redact
from sparkctl.errors import BadInput, Refused
from sparkctl.importer.base import Base
from sparkctl.importer.capture import Capture, FileChange, listed
from sparkctl.importer.folders import files
from sparkctl.importer.scripts.bubblewrap import find_bubblewrap
from sparkctl.importer.scripts.result import Result, absent_modules
from sparkctl.importer.scripts.runner import Runner, RunOptions
from sparkctl.importer.scripts.scratch import Scratch
from sparkctl.importer.scripts.script import Folder, Layout, Script, layouts, may_visit_twice
from sparkctl.importer.scripts.stage import Stage, interpreter_for
from sparkctl.patching.analysis.syntax import parse

_IN_SITE_PACKAGES = {Folder.SITE_PACKAGES: PurePosixPath(), Folder.PACKAGE: PurePosixPath("vllm")}


def record(script: Script, base: Base, options: RunOptions) -> Capture:
    if options.mounts and not options.sandbox:
        raise BadInput("--mount needs the sandbox", "Leave out --no-sandbox.")
    bubblewrap = find_bubblewrap() if options.sandbox else None
    with tempfile.TemporaryDirectory(prefix="sparkctl-import-") as temporary:
        stage = Stage(Path(temporary).resolve(), interpreter_for(base.folder))
        stage.build()
        view = stage.original if bubblewrap else None
        scratch = Scratch(stage.site_packages, base.folder, base.pristine, view)
        runner = Runner(script, options, stage, base.folder, bubblewrap)
        result = _LayoutSearch(runner, scratch).best_result()
    if fault := result.fault:
        raise result.refusal(fault, base)
    capture = Capture(description=script.description, output=redact(result.run.output))
    capture.warnings += [*result.uncaptured(), *result.skip_warnings()]
    capture.keep(result.changes)
    capture.workspace, capture.installs = result.run.workspace, result.run.installs
    if not (capture.changes or capture.workspace or capture.installs):
        raise result.refusal("changed nothing but backup files and metadata", base)
    mark = stage.path.name.encode()
    if leaks := [change.path for change in capture.changes if mark in (change.new or b"")]:
        capture.warnings.append(f"the scratch copy's own path was written into {listed(leaks)}")
    _add_imported_modules(capture, script, base)
    return capture


@dataclass(frozen=True)
class _LayoutSearch:
    runner: Runner
    scratch: Scratch

    def best_result(self) -> Result:
        """The first run that leaves no doubt, or else the first of those that came furthest."""
        runner = self.runner
        results: list[Result] = []
        python = runner.stage.interpreter.name
        for layout in layouts(runner.script, runner.original, runner.options.locations, python):
            result = self._without_working_files(layout)
            if result.run.exit_code is None:
                return result
            if runner.bubblewrap and may_visit_twice(runner.script):
                once = self._without_working_files(replace(layout, locations=layout.locations[:1]))
                results += [] if once.fault else [once]
            results.append(result)
            best = max(results, key=lambda each: each.progress)
            if not best.fault and not best.skip_warnings():
                break
        return best

    def _without_working_files(self, layout: Layout) -> Result:
        """A log in the working folder is in site-packages only because the guess put it there."""
        result = self._attempt(layout)
        folder = _IN_SITE_PACKAGES.get(layout.cwd)
        added = (change for change in result.changes if change.old is None)
        suspects = [change for change in added if PurePosixPath(change.path).parent == folder]
        others = [change for change in result.changes if change not in suspects]
        is_all_it_does = not others and any(c.path.endswith((".py", ".pth")) for c in suspects)
        if result.fault or not suspects or is_all_it_does:
            return result
        elsewhere = self._attempt(replace(layout, cwd=Folder.EMPTY_FOLDER))
        does_the_same = all(change in elsewhere.changes for change in others)
        return elsewhere if elsewhere.run.exit_code == 0 and does_the_same else result

    def _attempt(self, layout: Layout) -> Result:
        run = self.runner.run(layout)
        result = Result(self.runner.script, run, self.scratch.changes(), layout.locations)
        self.scratch.reset()
        return result


def _add_imported_modules(capture: Capture, script: Script, base: Base) -> None:
    """Add the modules that the edits import, where the author keeps them beside the script."""
    unread = list(capture.changes)
    while unread:
        importer = unread.pop()
        for name in sorted(_imports(importer) - sys.stdlib_module_names):
            if _is_provided(name, capture, base):
                continue
            if added := _beside(script, name):
                capture.changes += added
                unread += added
                capture.notes.append(
                    f"added {name} from beside the script, since {importer.path} now imports it"
                )
            elif name in absent_modules(script):
                raise Refused(
                    f"{importer.path} would import {name}, but {name}.py is neither "
                    f"in {base.label} nor beside {script.name}",
                    f"Put {name}.py in {script.folder}, and it joins the patch set.",
                )


def _is_provided(name: str, capture: Capture, base: Base) -> bool:
    tops = {change.path.partition("/")[0] for change in capture.changes}
    return bool(tops & {name, f"{name}.py"} or base.tree.find_modules([name])[name])


def _beside(script: Script, name: str) -> list[FileChange]:
    package = script.folder / name
    if (package / "__init__.py").is_file():
        paths = [f"{name}/{path}" for path in files(package)]
    else:
        paths = [f"{name}.py"] if (script.folder / f"{name}.py").is_file() else []
    return [FileChange(path, None, (script.folder / path).read_bytes()) for path in paths]


def _imports(change: FileChange) -> set[str]:
    """The top-level modules that the file imports only after the change."""
    if not change.path.endswith(".py"):
        return set()
    return _imported(change.new) - _imported(change.old)


def _imported(source: bytes | None) -> set[str]:
    syntax = parse(source or b"")
    names: list[str] = []
    for node in ast.walk(syntax) if syntax else ():
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return {name.partition(".")[0] for name in names}
