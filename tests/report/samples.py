"""Reports to render, all derived from a record that sparkctl 0.1.0 wrote."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from sparkctl import api
from sparkctl.checks.verdict import passed

FORMAT_1 = Path(__file__).with_name("format-1.json")


def rolled_back():
    """box1 lost its prefix cache and was rolled back; box2 was not touched."""
    return api.load_run(str(FORMAT_1))


def fleet(size):
    """The last host failed as box1 did. The others passed, each in its own time."""
    report = rolled_back()
    failed, names = report.hosts["box1"], [f"spark{n:02}" for n in range(1, size + 1)]
    report.hosts = {name: deepcopy(failed) for name in names}
    for n, name in enumerate(names[:-1]):
        host = report.hosts[name]
        host.outcome, host.release, host.problems, host.log = "committed", host.target, [], []
        host.checks = [passed("health", f"ready after {n} s")]
    report.events = [replace(e, hosts=tuple(names)) for e in report.events if "box1" in e.hosts]
    return report


def unreachable(lab):
    return lab.add(ansible_python_interpreter="/nonexistent/python")
