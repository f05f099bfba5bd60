"""Groups the hosts of which a run has the same to say."""

from collections.abc import Callable, Hashable
from dataclasses import replace

from sparkctl.checks import Verdict
from sparkctl.deploy.results import HostReport, Report


def grouped(report: Report, by: Callable[[HostReport], Hashable]) -> list[list[str]]:
    groups: dict[Hashable, list[str]] = {}
    for name, host in report.hosts.items():
        groups.setdefault(by(host), []).append(name)
    return list(groups.values())


def everything(host: HostReport) -> Hashable:
    return host.diff, repr(replace(host, diff=""))


def all_but_figures(host: HostReport) -> Hashable:
    """No two hosts have the same timings, or the same log."""
    bare = replace(host, checks=[], baseline=[], log=[])
    return everything(bare), *map(_gist, host.checks)


def problems(host: HostReport) -> Hashable:
    return host.outcome, *host.problems


def change(host: HostReport) -> Hashable:
    listed = (host.patchsets, host.files, host.removes, host.off_record)
    return host.vllm_version, host.before, host.target, host.diff, repr(listed)


def _gist(verdict: Verdict) -> Hashable:
    return verdict.check, verdict.outcome, verdict.outcome != "pass" and verdict.summary
