"""The hosts that stop, start and roll back together."""

import json
from collections.abc import Callable, Sequence
from typing import TypeVar

from sparkctl.agent.balancer import HOOK_TIMEOUT, Hooks
from sparkctl.agent.host import Host
from sparkctl.agent.state import Record
from sparkctl.checks import Evidence, Verdict
from sparkctl.deploy.link import Link
from sparkctl.deploy.parallel import each
from sparkctl.deploy.results import Outcome
from sparkctl.deploy.run import Run
from sparkctl.errors import SparkctlError
from sparkctl.project.selection import Assignment
from sparkctl.transport.client import HostError

R = TypeVar("R")


class RankError(SparkctlError):
    """Says which of a unit's hosts an error came from."""

    def __init__(self, host: str, error: SparkctlError) -> None:
        super().__init__(error.message, error.hint)
        self.host = host
        self.error = error
        self.exit_code = error.exit_code


def underlying(error: Exception) -> Exception:
    return error.error if isinstance(error, RankError) else error


class Unit:
    def __init__(self, assignment: Assignment, run: Run) -> None:
        self.play, self.spec, self.run = assignment.play, assignment.spec, run
        self.workload = assignment.workload
        wanted = self.spec.launches if self.spec else {}
        self.links = [
            Link(
                rank,
                wanted.get(rank.name, rank.launch),
                self.play.confirm_timeout,
                run,
                assignment.inventory_names,
            )
            for rank in assignment.ranks
        ]
        self.head = self.links[0]
        self.names = [link.name for link in self.links]
        self.step = "connect"
        run.secrets.update(self.spec.patches.secrets if self.spec else ())

    # Working on the ranks

    def each(self, work: Callable[[Link], R], links: Sequence[Link] | None = None) -> list[R]:
        def on_rank(link: Link) -> R:
            try:
                return work(link)
            except SparkctlError as error:
                raise RankError(link.name, error) from error

        return each(self.links if links is None else links, on_rank)

    def by_host(self, work: Callable[[Link], R]) -> dict[str, R]:
        return dict(zip(self.names, self.each(work), strict=True))

    def in_start_order(self, work: Callable[[Link], object]) -> None:
        """Start ranks only once all have stopped, or they race each other's rendezvous."""
        order = [self.links[1:], [self.head]]
        for ranks in order if self.head.target.start_order == "workers_first" else order[::-1]:
            self.each(work, ranks)

    def connect(self) -> None:
        self.begin("connect", "connecting")
        self.each(Link.open)

    def hold(self, turn: str = "") -> None:
        self.step = "hold"
        for ranks in ([self.head], self.links[1:]):
            self.each(lambda link: link.hold(turn), ranks)

    def start(self) -> None:
        self.in_start_order(lambda link: link.call(Host.start))

    def leave_balancer(self, release: str) -> None:
        timeout = HOOK_TIMEOUT * len(self.play.before_stop)
        self.each(
            lambda it: it.call(Host.leave_balancer, self._hooks(it), release, timeout=timeout)
        )

    def rejoin_balancer(self) -> None:
        """Runs `after_commit` on the ranks that owe it."""
        timeout = HOOK_TIMEOUT * len(self.play.after_commit)
        self.each(lambda link: link.call(Host.rejoin_balancer, self._hooks(link), timeout=timeout))

    def _hooks(self, link: Link) -> Hooks:
        play, env = self.play, {"SPARKCTL_HOST": link.name, "SPARKCTL_RANK": str(link.target.rank)}
        return Hooks(play.before_stop, play.after_commit, env, play.checks.health.timeout)

    # Telling the report

    def begin(self, step: str, text: str = "") -> None:
        self.step = step
        self.run.emit(self.names, "step", text or step, step)

    def warn(self, text: str) -> None:
        self.run.warn(self.names, text)

    def each_warning(
        self, work: Callable[[Link], Sequence[str]], links: Sequence[Link] | None = None
    ) -> None:
        """Like `each`, for work that returns warnings."""

        def on_rank(link: Link) -> None:
            for text in work(link):
                self.run.warn([link.name], text)

        self.each(on_rank, links)

    def record(self, verdict: Verdict, link: Link | None = None) -> None:
        """It replaces an earlier verdict of the same check, as after a second start."""
        link = link or self.head
        others = [each for each in link.report.checks if each.check != verdict.check]
        link.report.checks = [*others, verdict.redacted(self.run.redact)]
        self.run.emit(
            [link.name], "verdict", f"{verdict.check}: {verdict.summary}", verdict.outcome
        )

    def record_error(self, error: SparkctlError) -> None:
        host = error.host if isinstance(error, RankError) else self.head.name
        self.run.record_error(host, self.step, error)

    def conclude(self, outcome: Outcome) -> None:
        self.run.conclude(self.names, outcome)


def stored_evidence(link: Link, record: Record | None) -> Evidence | None:
    """Damaged evidence is no baseline, and must not stand in the way of a rollback."""
    if record is None or record.evidence is None:
        return None
    try:
        stored = link.call(Host.blobs, [record.evidence])[record.evidence]
        return Evidence.load(json.loads(stored))
    except (HostError, ValueError) as error:
        link.run.warn([link.name], f"the evidence of {record.change.release.id} is lost: {error}")
        return None
