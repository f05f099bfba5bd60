"""Closes a run's report however the run ends, and keeps it in the project."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from functools import cache

from sparkctl.agent.redaction import REDACTED, is_secret
from sparkctl.deploy.results import Outcome, Problem, Report
from sparkctl.deploy.run import Run
from sparkctl.errors import SparkctlError
from sparkctl.report import records
from sparkctl.report.records import CrashedReport

_STEPS_OF_A_CHANGE = ("stage", "recover", "revert")
_ENV_ENTRY = re.compile(r"^([-+ ]    '(\w+)': )['\"](.*)['\"],$", re.MULTILINE)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended the run where it stood. `report` tells how far it had come."""

    def __init__(self, report: Report) -> None:
        super().__init__()
        self.report = report


@contextmanager
def recorded(run: Run) -> Iterator[dict[str, object]]:
    """What is put in the dictionary is stored too. Bad input is no run, and leaves no record."""
    more: dict[str, object] = {}
    try:
        yield more
    except SparkctlError:
        raise
    except KeyboardInterrupt:
        report = deepcopy(run.finish())  # threads that were left behind go on changing the run's
        report.interrupted = True
        _mark_unfinished(report, "pending")
        _close(run, report, more)
        raise Interrupted(report) from None
    except Exception as error:
        problem = Problem("bug", run.redact(f"the run broke off with {error!r}"))
        for host in run.report.hosts.values():
            host.problems.append(problem)
        _mark_unfinished(run.finish(), "unknown")
        _close(run, CrashedReport(**vars(run.report)), more)
        raise
    _close(run, run.finish(), more)


def _mark_unfinished(report: Report, outcome: Outcome) -> None:
    """Give the outcome to the hosts whose change had not been seen to its end."""
    changing: dict[str, bool] = {}
    staged: set[str] = set()
    for event in report.events:
        if event.kind == "step" and event.tag in _STEPS_OF_A_CHANGE:
            changing |= dict.fromkeys(event.hosts, True)
            staged.update(event.hosts if event.tag == "stage" else ())
        elif event.kind == "outcome":
            changing |= dict.fromkeys(event.hosts, event.tag == "unknown")
        elif (event.kind, event.tag) == ("step", "plan"):  # a recovery is over, a bisection is not
            changing |= {host: False for host in event.hosts if host not in staged}
    for name in filter(changing.get, changing):
        host = report.hosts[name]
        host.outcome, host.release, host.running = outcome, None, None


def _close(run: Run, report: Report, more: Mapping[str, object]) -> None:
    project = run.selection.project
    report.playbook = str(run.selection.playbook) if run.selection.playbook else None
    masked = cache(_without_env_secrets)
    for host in report.hosts.values():
        host.diff = masked(host.diff)
        host.baseline = [
            verdict.model_copy(update={"summary": run.redact(verdict.summary), "hint": ""})
            for verdict in host.baseline
        ]
    if not (report.events and records.is_project(project)):
        return
    try:
        report.record = str(records.keep(project, report, more))
    except OSError as error:
        where = project / records.FOLDER
        run.emit((), "warning", f"this run leaves no record: {where}: {error.strerror}")


def _without_env_secrets(diff: str) -> str:
    """The run knows the playbook's secrets, but not those of the release that it replaces."""

    def mask(entry: re.Match[str]) -> str:
        return f"{entry[1]}'{REDACTED}'," if is_secret(entry[2], entry[3]) else entry[0]

    return _ENV_ENTRY.sub(mask, diff)
