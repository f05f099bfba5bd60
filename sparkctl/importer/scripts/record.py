"""Records what a script does to a scratch copy of an install."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

from sparkctl.importer.base import Base
from sparkctl.importer.capture import Capture, listed
from sparkctl.importer.scripts.bubblewrap import find_bubblewrap
from sparkctl.importer.scripts.runner import Layout, Runner, RunOptions
from sparkctl.importer.scripts.scratch import Scratch
from sparkctl.importer.scripts.script import Script
from sparkctl.importer.scripts.stage import Stage
from sparkctl.importer.scripts.verdict import Outcome
from sparkctl.text import redact

_USUAL_LOCATIONS = (
    Path("/usr/local/lib/python3.12/dist-packages"),
    Path("/usr/local/lib/python3.12/site-packages"),
    Path("/opt/venv/lib/python3.12/site-packages"),
)


def record(script: Script, base: Base, options: RunOptions) -> Capture:
    bubblewrap = find_bubblewrap() if options.sandbox else None
    with tempfile.TemporaryDirectory(prefix="sparkctl-import-") as temporary:
        stage = Stage(Path(temporary).resolve())
        stage.build()
        view = stage.original if bubblewrap else None
        scratch = Scratch(stage.site_packages, base.folder, base.pristine, view)
        runner = Runner(script, options, stage, base.folder, bubblewrap)
        outcome = _best_outcome(runner, scratch)
    if fault := outcome.fault:
        raise outcome.refusal(fault, base.label)
    capture = Capture(description=script.description, output=redact(outcome.run.output))
    capture.warnings += [*outcome.uncaptured(), *outcome.doubts()]
    capture.keep(outcome.changes)
    mark = stage.path.name.encode()
    if leaks := [change.path for change in capture.changes if mark in (change.new or b"")]:
        capture.warnings.append(f"the scratch copy's own path was written into {listed(leaks)}")
    return capture


def _best_outcome(runner: Runner, scratch: Scratch) -> Outcome:
    """The first run that leaves no doubt, or else the one that came furthest."""

    def attempt(layout: Layout) -> Outcome:
        run = runner.run(layout)
        outcome = Outcome(runner.script, run, scratch.changes())
        scratch.reset()
        return outcome

    outcomes: list[Outcome] = []
    for layout in _layouts(runner):
        outcome = attempt(layout)
        if outcome.run.exit_code is None:
            return outcome
        if runner.bubblewrap and _may_visit_twice(runner.script):
            outcomes.append(attempt(replace(layout, locations=layout.locations[:1])))
        outcomes.append(outcome)
        best = max(outcomes, key=lambda each: each.merit)
        if not best.fault and not best.doubts():
            break
    return best


def _may_visit_twice(script: Script) -> bool:
    """One that patches every site-packages it finds would patch the scratch copy repeatedly."""
    searches = ("*-packages", "python*", "python3*", "python3.*", "find /")
    both_kinds = script.count("site-packages") and script.count("dist-packages")
    return bool(len(script.locations) > 1 or both_kinds or any(map(script.count, searches)))


def _layouts(runner: Runner) -> Iterator[Layout]:
    """Scripts disagree on their working folder and on what VLLM_ROOT means: likeliest first."""
    script = runner.script
    system_python = sorted(Path("/usr/local/lib").glob("python3.*/dist-packages"))
    named = (*runner.options.locations, *script.locations)
    locations = tuple(dict.fromkeys((*named, *_USUAL_LOCATIONS, *system_python, runner.original)))
    at_home = script.is_mod or (script.interpreter != ["python3"] and len(script.parts) > 1)
    folders = [None, ""] if at_home else ["", None]
    if (runner.original / "vllm").is_dir() and not named:
        folders.append("vllm")
    roots = ["vllm", ""] if script.count("VLLM_ROOT") else ["vllm"]
    for cwd, vllm_root in product(folders, roots):
        yield Layout(locations, cwd, vllm_root)
