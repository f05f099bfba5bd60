"""The hosts that stop, start and roll back together."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from sparkctl.agent.host import Host
from sparkctl.checks import Verdict
from sparkctl.deploy.link import Link
from sparkctl.deploy.parallel import each
from sparkctl.deploy.run import Run
from sparkctl.errors import SparkctlError
from sparkctl.project.selection import Assignment

R = TypeVar("R")
HOOK_TIMEOUT = 600


class RankError(SparkctlError):
    """Says which of a unit's hosts an error came from."""

    def __init__(self, host: str, error: SparkctlError) -> None:
        super().__init__(error.message, error.hint)
        self.host = host
        self.error = error
        self.exit_code = error.exit_code


def underlying(error: SparkctlError) -> SparkctlError:
    return error.error if isinstance(error, RankError) else error


class Unit:
    def __init__(self, assignment: Assignment, run: Run) -> None:
        self.play, self.recipe, self.run = assignment.play, assignment.recipe, run
        self.links = [Link(rank, self.play.confirm_timeout, run) for rank in assignment.ranks]
        self.head = self.links[0]
        self.names = [link.name for link in self.links]
        self.step = "connect"
        run.secrets.update(self.recipe.secrets)

    def begin(self, step: str, text: str = "") -> None:
        self.step = step
        self.run.tell(self.names, "step", text or step, step)

    def each(self, work: Callable[[Link], R], links: Sequence[Link] | None = None) -> list[R]:
        def on_rank(link: Link) -> R:
            try:
                return work(link)
            except SparkctlError as error:
                raise RankError(link.name, error) from error

        return each(self.links if links is None else links, on_rank)

    def by_host(self, work: Callable[[Link], R]) -> dict[str, R]:
        return dict(zip(self.names, self.each(work), strict=True))

    def blame(self, error: SparkctlError) -> None:
        host = error.host if isinstance(error, RankError) else self.head.name
        self.run.blame(host, self.step, error)

    @property
    def has_problems(self) -> bool:
        return any(link.report.problems for link in self.links)

    def warn(self, text: str) -> None:
        self.run.warn(self.names, text)

    def record(self, verdict: Verdict, link: Link | None = None) -> None:
        link = link or self.head
        link.report.checks.append(verdict.redacted(self.run.redact))
        self.run.tell(
            [link.name], "verdict", f"{verdict.check}: {verdict.summary}", verdict.outcome
        )

    def connect(self) -> None:
        self.begin("connect", "connecting")
        self.each(Link.open)

    def hold(self) -> None:
        self.step = "hold"
        self.each(Link.hold, [self.head])
        self.each(Link.hold)

    def stop(self) -> None:
        self.each(lambda link: link.call(Host.stop))

    def start(self) -> None:
        """Call it only once every rank has stopped, or they race each other's rendezvous."""
        order = [self.links[1:], [self.head]]
        for ranks in order if self.head.target.start_order == "workers_first" else order[::-1]:
            self.each(lambda link: link.call(Host.start), ranks)

    def run_hooks(self, commands: Sequence[str], release: str) -> None:
        def on_rank(link: Link) -> None:
            env = {
                "SPARKCTL_HOST": link.name,
                "SPARKCTL_RANK": str(link.target.rank),
                "SPARKCTL_RELEASE": release,
            }
            for number, command in enumerate(commands, start=1):
                done = link.call(Host.run, command, env, timeout=HOOK_TIMEOUT)
                if done.exit_code != 0:
                    how = "timed out" if done.exit_code is None else f"exited {done.exit_code}"
                    raise SparkctlError(f"hook {number} {how}\n{done.output[-2000:]}".strip())

        self.each(on_rank)
