"""Records what a script does to a scratch copy of an install."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from sparkctl.agent.redaction import redact
from sparkctl.importer.base import Base
from sparkctl.importer.capture import Capture, listed
from sparkctl.importer.scripts.bubblewrap import find_bubblewrap
from sparkctl.importer.scripts.interpreter import interpreter_for
from sparkctl.importer.scripts.layouts import Layout, Spot, layouts, may_visit_twice
from sparkctl.importer.scripts.runner import Runner, RunOptions
from sparkctl.importer.scripts.scratch import Scratch
from sparkctl.importer.scripts.script import Script
from sparkctl.importer.scripts.stage import Stage
from sparkctl.importer.scripts.verdict import Verdict

_IN_SITE_PACKAGES = {Spot.SITE_PACKAGES: PurePosixPath(), Spot.PACKAGE: PurePosixPath("vllm")}


def record(script: Script, base: Base, options: RunOptions) -> Capture:
    bubblewrap = find_bubblewrap() if options.sandbox else None
    with tempfile.TemporaryDirectory(prefix="sparkctl-import-") as temporary:
        stage = Stage(Path(temporary).resolve(), interpreter_for(base.folder))
        stage.build()
        view = stage.original if bubblewrap else None
        scratch = Scratch(stage.site_packages, base.folder, base.pristine, view)
        runner = Runner(script, options, stage, base.folder, bubblewrap)
        verdict = _Search(runner, scratch).best_verdict()
    if fault := verdict.fault:
        raise verdict.refusal(fault, base.label)
    capture = Capture(description=script.description, output=redact(verdict.run.output))
    capture.warnings += [*verdict.uncaptured(), *verdict.doubts()]
    capture.keep(verdict.changes)
    capture.workspace, capture.installs = verdict.run.workspace, verdict.run.installs
    if not (capture.changes or capture.workspace or capture.installs):
        raise verdict.refusal("changed nothing but backup files and metadata", base.label)
    mark = stage.path.name.encode()
    if leaks := [change.path for change in capture.changes if mark in (change.new or b"")]:
        capture.warnings.append(f"the scratch copy's own path was written into {listed(leaks)}")
    return capture


@dataclass(frozen=True)
class _Search:
    runner: Runner
    scratch: Scratch

    def best_verdict(self) -> Verdict:
        """The first run that leaves no doubt, or else the first of those that came furthest."""
        runner = self.runner
        verdicts: list[Verdict] = []
        python = runner.stage.interpreter.name
        for layout in layouts(runner.script, runner.original, runner.options.locations, python):
            verdict = self._without_working_files(layout)
            if verdict.run.exit_code is None:
                return verdict
            if runner.bubblewrap and may_visit_twice(runner.script):
                once = self._without_working_files(replace(layout, locations=layout.locations[:1]))
                verdicts += [] if once.fault else [once]
            verdicts.append(verdict)
            best = max(verdicts, key=lambda each: each.merit)
            if not best.fault and not best.doubts():
                break
        return best

    def _without_working_files(self, layout: Layout) -> Verdict:
        """A log in the working folder is in site-packages only because the guess put it there."""
        verdict = self._attempt(layout)
        folder = _IN_SITE_PACKAGES.get(layout.cwd)
        added = (change for change in verdict.changes if change.old is None)
        suspects = [change for change in added if PurePosixPath(change.path).parent == folder]
        others = [change for change in verdict.changes if change not in suspects]
        is_all_it_does = not others and any(c.path.endswith((".py", ".pth")) for c in suspects)
        if verdict.fault or not suspects or is_all_it_does:
            return verdict
        elsewhere = self._attempt(replace(layout, cwd=Spot.EMPTY_FOLDER))
        does_the_same = all(change in elsewhere.changes for change in others)
        return elsewhere if elsewhere.run.exit_code == 0 and does_the_same else verdict

    def _attempt(self, layout: Layout) -> Verdict:
        run = self.runner.run(layout)
        verdict = Verdict(self.runner.script, run, self.scratch.changes())
        self.scratch.reset()
        return verdict
