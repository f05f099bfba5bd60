"""What the terminal and the page both say of a run: its words, like hosts, and log excerpts."""

import re
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Literal

from sparkctl.checks import Verdict
from sparkctl.checks.causes import entries_of, root_cause
from sparkctl.deploy.results import HostReport, Outcome, Problem, Report
from sparkctl.errors import Exit
from sparkctl.text import counted

Tone = Literal["good", "change", "warn", "bad", "idle"]

TONES: dict[Outcome, Tone] = {
    "untouched": "idle",
    "unchanged": "good",
    "would-change": "change",
    "committed": "good",
    "stopped": "good",
    "started": "good",
    "verified": "good",
    "rolled-back": "warn",
    "pending": "warn",
    "refused": "bad",
    "failed": "bad",
    "needs-attention": "bad",
    "unknown": "bad",
}
NEXT_STEPS: dict[Outcome, str] = {
    "pending": "It was left in mid-change, and restores its committed release once the lease "
    "lapses. `sparkctl status` tells.",
    "unknown": "It was lost in mid-change. If it is up, it restores its committed release once the "
    "lease lapses.\n`sparkctl status` tells; `sparkctl rollout` or `sparkctl rollback` settles it.",
    "needs-attention": "`sparkctl status` and `sparkctl logs` tell more. Once the cause is mended, "
    "run `sparkctl rollout` or `sparkctl rollback`.",
}
BISECT = "`sparkctl bisect` finds which of the playbook's changes is at fault."
# The checks' own requests and vLLM's list of its routes, either of which crowds out all else.
_ROUTINE = re.compile(r' HTTP/[\d.]+" 200 OK\s*$|\bRoute: /\S*, Methods: ')


def outcome_text(outcome: str) -> str:
    return outcome.replace("-", " ")


def outcome_counts(report: Report) -> Counter[Outcome]:
    return Counter(host.outcome for host in report.hosts.values())


def tally(report: Report) -> str:
    counts = outcome_counts(report).items()
    return ", ".join(f"{count} {outcome_text(outcome)}" for outcome, count in counts) or "no hosts"


def headline(report: Report) -> tuple[str, Tone]:
    """Completes a sentence that begins with the command's name."""
    counts = outcome_counts(report)
    if report.exit_code == Exit.BUG:
        return "hit a bug in sparkctl", "bad"
    if report.exit_code == Exit.NEEDS_PERSON:
        return "needs a person", "bad"
    if report.interrupted:
        return "was interrupted", "warn"
    if report.exit_code != Exit.OK:
        if counts["rolled-back"] and report.command == "rollout":
            return "failed and was rolled back" if not counts["committed"] else "halted", "bad"
        only_refused = counts.keys() <= {"refused", "untouched", "unchanged", "would-change"}
        if report.attempts and only_refused:
            return "found no culprit", "warn"
        return "was refused" if only_refused and report.command != "verify" else "failed", "bad"
    if count := counts["would-change"]:
        return f"would change {counted(count, 'host')}", "change"
    if count := sum(counts[it] for it in ("committed", "rolled-back", "stopped", "started")):
        return f"changed {counted(count, 'host')}", "good"
    if report.culprits:
        return f"found {counted(len(report.culprits), 'culprit')}", "good"
    if report.candidates:
        return f"measured {counted(len(report.candidates), 'candidate')}", "good"
    ending = {"verify": "passed", "trace": "finished"}
    return ending.get(report.command, "found nothing to change"), "good"


def release_text(host: HostReport) -> str:
    if host.outcome == "would-change":
        return f"{host.before or 'stock'} -> {host.target or 'a new release'} ({host.reason})"
    if host.release is None:
        return ""
    state = {True: "runs", False: "is down, with", None: "has"}[host.running]
    if host.before != host.release:
        return f"{state} release {host.release}, was {host.before}"
    return f"{state} release {host.release}" + ", as before" * (host.outcome == "rolled-back")


def repeats_verdicts(problem: Problem, host: HostReport) -> bool:
    verdicts = {f"{verdict.check}: {verdict.summary}" for verdict in host.checks}
    return verdicts.issuperset(problem.message.split("\n"))


def is_worth_bisecting(host: HostReport) -> bool:
    failed = host.outcome == "rolled-back" and any(verdict.blocking for verdict in host.checks)
    return failed and len(host.changes) > 1


def group_hosts(report: Report, by: Callable[[HostReport], Hashable]) -> list[list[str]]:
    """The names of the hosts, with those that are equal under `by` together."""
    groups: dict[Hashable, list[str]] = {}
    for name, host in report.hosts.items():
        groups.setdefault(by(host), []).append(name)
    return list(groups.values())


def by_everything(host: HostReport) -> Hashable:
    return host.diff, repr(replace(host, diff=""))


def by_all_but_figures(host: HostReport) -> Hashable:
    """No two hosts have the same timings, or the same log."""
    bare = replace(host, checks=[], baseline=[], log=[])
    return by_everything(bare), *map(_without_figures, host.checks)


def by_problems(host: HostReport) -> Hashable:
    return host.outcome, *host.problems


def by_change(host: HostReport) -> Hashable:
    listed = (host.differences, host.patchsets, host.files, host.removes, host.off_record)
    return host.vllm_version, host.before, host.target, host.diff, repr(listed)


def _without_figures(verdict: Verdict) -> Hashable:
    return verdict.check, verdict.outcome, verdict.outcome != "pass" and verdict.summary


@dataclass(frozen=True)
class Excerpt:
    lines: list[int]
    """Indexes into the log."""
    cause: int | None


def excerpt_of(host: HostReport, before: int, after: int) -> Excerpt:
    """The lines around the cause of its death, or around a forbidden line; else the last."""
    cause = _cause(host)
    lines = [n for n, line in enumerate(host.log) if n == cause or not _ROUTINE.search(line)]
    middle = len(lines) - 1 if cause is None else lines.index(cause)
    return Excerpt(lines[max(middle - before, 0) : middle + 1 + after], cause)


def died(host: HostReport) -> bool:
    return any(verdict.check == "health" and verdict.blocking for verdict in host.checks)


def _cause(host: HostReport) -> int | None:
    texts = [text.strip() for _, text in entries_of(host.log)]
    if died(host):
        cause = root_cause(host.log)
        return next((n for n, text in enumerate(texts) if cause and cause in text), None)
    quotes = "".join(each.summary for each in host.checks if each.check == "logs" and each.blocking)
    quoted = [n for n, text in enumerate(texts) if text and text in quotes]
    return max(quoted, key=lambda n: len(texts[n]), default=None)
