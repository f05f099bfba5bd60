"""The words for a run, which the terminal and the page share."""

from collections import Counter
from typing import Literal

from sparkctl.deploy.results import HostReport, Outcome, Problem, Report
from sparkctl.errors import Exit
from sparkctl.text import counted

Tone = Literal["good", "change", "warn", "bad", "idle"]

TONES: dict[Outcome, Tone] = {
    "untouched": "idle",
    "unchanged": "good",
    "would-change": "change",
    "committed": "good",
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


def spelt(outcome: str) -> str:
    return outcome.replace("-", " ")


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60:02} min"
    return f"{minutes} min {rest:02} s" if minutes else f"{rest} s"


def outcome_counts(report: Report) -> Counter[Outcome]:
    return Counter(host.outcome for host in report.hosts.values())


def tally(report: Report) -> str:
    counts = outcome_counts(report).items()
    return ", ".join(f"{count} {spelt(outcome)}" for outcome, count in counts) or "no hosts"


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
        return "was refused" if only_refused and report.command != "verify" else "failed", "bad"
    if count := counts["would-change"]:
        return f"would change {counted(count, 'host')}", "change"
    if count := counts["committed"] + counts["rolled-back"]:
        return f"changed {counted(count, 'host')}", "good"
    ending = {"verify": "passed", "trace": "finished"}
    return ending.get(report.command, "found nothing to change"), "good"


def standing(host: HostReport) -> str:
    if host.outcome == "would-change":
        return f"{host.before or 'stock'} -> {host.target} ({host.reason})"
    if host.release is None:
        return ""
    state = {True: "runs", False: "is down, with", None: "has"}[host.running]
    if host.before != host.release:
        return f"{state} release {host.release}, was {host.before}"
    return f"{state} release {host.release}" + ", as before" * (host.outcome == "rolled-back")


def repeats_verdicts(problem: Problem, host: HostReport) -> bool:
    verdicts = {f"{verdict.check}: {verdict.summary}" for verdict in host.checks}
    return verdicts.issuperset(problem.message.split("\n"))
