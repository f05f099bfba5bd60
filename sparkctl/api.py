"""What the commands do, as functions. They print nothing; docs/api.md has examples.

Bad input raises `BadInput`, and half a cluster `Refused`, before any host is contacted. All that
happens on hosts is in the result. An `observer` is told each event as it happens, one at a time,
from any thread. Those that return a `Report`, and `trace`, leave a record in the project.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path

from sparkctl.commands import lifecycle
from sparkctl.commands.bisect import bisect_playbook
from sparkctl.commands.compare import compare_candidates
from sparkctl.commands.rollback import roll_back
from sparkctl.commands.rollout import ConfirmRemoval, plan_fleet, plan_image, roll_out
from sparkctl.commands.status import (
    Answers,
    Failure,
    History,
    Log,
    Status,
    ask_hosts,
    check_pattern,
    read_history,
    read_log,
    read_status,
)
from sparkctl.commands.verify import Depth, verify_fleet
from sparkctl.deploy.planning import Options
from sparkctl.deploy.results import Event, HostReport, Report
from sparkctl.deploy.run import Observer, Run
from sparkctl.errors import BadInput, Exit, Refused, SparkctlError
from sparkctl.project.selection import Selection
from sparkctl.report import records
from sparkctl.report.comparison import to_markdown, winner_playbook
from sparkctl.report.metrics import to_metrics
from sparkctl.report.page import to_html
from sparkctl.report.recording import Interrupted, recorded
from sparkctl.trace import Traced, trace_fleet

__all__ = [
    "Answers",
    "BadInput",
    "Event",
    "Exit",
    "Failure",
    "History",
    "HostReport",
    "Interrupted",
    "Log",
    "Refused",
    "Report",
    "Selection",
    "SparkctlError",
    "Status",
    "Traced",
    "bisect",
    "compare",
    "history",
    "load_run",
    "logs",
    "plan",
    "rollback",
    "rollout",
    "runs",
    "start",
    "status",
    "stop",
    "to_html",
    "to_markdown",
    "to_metrics",
    "trace",
    "verify",
    "winner_playbook",
]

_EVERYTHING = Selection()


def plan(
    selection: Selection = _EVERYTHING,
    *,
    diff: bool = False,
    overwrite: bool = False,
    restart: bool = False,
    no_way_back: bool = False,
    image: str | None = None,
    observer: Observer | None = None,
) -> Report:
    run = Run("plan", selection, observer)
    options = Options(overwrite=overwrite, restart=restart, no_way_back=no_way_back, diff=diff)
    with recorded(run):
        if image is None:
            plan_fleet(run, options)
        else:
            plan_image(run, options, image)
    return run.report


def rollout(
    selection: Selection = _EVERYTHING,
    *,
    yes: bool | ConfirmRemoval = False,
    accept: Collection[str] = (),
    diff: bool = False,
    overwrite: bool = False,
    restart: bool = False,
    no_way_back: bool = False,
    upgrade: bool = False,
    observer: Observer | None = None,
) -> Report:
    """`yes` allows removing the patch sets that the playbook no longer lists."""
    run = Run("rollout", selection, observer)
    options = Options(
        overwrite=overwrite, restart=restart, no_way_back=no_way_back, upgrade=upgrade, diff=diff
    )
    with recorded(run):
        roll_out(run, options, accept, yes if callable(yes) else lambda _: yes)
    return run.report


def verify(
    selection: Selection = _EVERYTHING, *, depth: Depth = "light", observer: Observer | None = None
) -> Report:
    run = Run("verify", selection, observer)
    with recorded(run):
        verify_fleet(run, depth)
    return run.report


def rollback(
    selection: Selection = _EVERYTHING,
    *,
    to: str | None = None,
    diff: bool = False,
    overwrite: bool = False,
    observer: Observer | None = None,
) -> Report:
    run = Run("rollback", selection, observer)
    with recorded(run):
        roll_back(run, Options(overwrite=overwrite, diff=diff), to)
    return run.report


def stop(
    selection: Selection = _EVERYTHING, *, remove: bool = False, observer: Observer | None = None
) -> Report:
    """Until `start` or a rollout. `remove` also takes away the boot entry and the runtimes."""
    run = Run("stop", selection, observer)
    with recorded(run):
        lifecycle.stop(run, remove=remove)
    return run.report


def start(selection: Selection = _EVERYTHING, *, observer: Observer | None = None) -> Report:
    run = Run("start", selection, observer)
    with recorded(run):
        lifecycle.start(run)
    return run.report


def trace(
    selection: Selection = _EVERYTHING,
    *,
    tokens: int | None = None,
    observer: Observer | None = None,
) -> Traced:
    """Restarts each server twice, unless its release has the tracer. `tokens` sizes the probes."""
    run = Run("trace", selection, observer)
    with recorded(run) as more:
        traced = trace_fleet(run, tokens)
        more["traces"] = {host: it.model_dump(mode="json") for host, it in traced.traces.items()}
    return traced


def compare(
    selection: Selection = _EVERYTHING,
    *,
    playbooks: Sequence[Path | str] = (),
    vary: Sequence[str] = (),
    rounds: int = 1,
    workload: Path | None = None,
    at_once: int | None = None,
    observer: Observer | None = None,
) -> Report:
    """The answers are the report's `candidates` and `winner`. Each of `vary` is `KEY=A,B`."""
    run = Run("compare", selection, observer)
    with recorded(run):
        compare_candidates(run, [*map(Path, playbooks)], vary, rounds, workload, at_once)
    return run.report


def bisect(
    selection: Selection = _EVERYTHING,
    *,
    vary: str | None = None,
    at_once: int | None = None,
    observer: Observer | None = None,
) -> Report:
    """The answer is the report's `culprits`. `vary` is `KEY=A,B,C`, from the oldest value on."""
    run = Run("bisect", selection, observer)
    with recorded(run):
        bisect_playbook(run, vary, at_once)
    return run.report


def status(selection: Selection = _EVERYTHING) -> Answers[Status]:
    return ask_hosts(Run("status", selection), read_status)


def history(selection: Selection = _EVERYTHING) -> Answers[History]:
    return ask_hosts(Run("history", selection), read_history)


def logs(
    selection: Selection = _EVERYTHING, *, lines: int = 200, grep: str | None = None
) -> Answers[Log]:
    check_pattern(grep or "")
    return ask_hosts(Run("logs", selection), partial(read_log, lines=lines, pattern=grep))


def runs(project: Path = Path()) -> Iterator[Report]:
    """The recorded runs, newest first. Each is read when its turn comes."""
    return (entry.read() for entry in records.entries(project))


def load_run(name: str = "last", project: Path = Path()) -> Report:
    """By an id or its start, a record's path, `last`, or a command's name for its last run."""
    return records.find(project, name)
