"""The controller's hold on one host, which outlasts a dropped connection."""

import os
import secrets
import threading
import time
from collections.abc import Callable, Container
from contextlib import suppress
from typing import Any

from sparkctl.agent import loader
from sparkctl.agent.errors import Busy
from sparkctl.agent.host import Host
from sparkctl.agent.lease import Claim
from sparkctl.agent.settings import Launch
from sparkctl.agent.survey import Survey
from sparkctl.deploy.run import Run
from sparkctl.errors import Refused, SparkctlError
from sparkctl.inventory import Target
from sparkctl.release.keys import secrets_of_launch
from sparkctl.transport import open_pipe
from sparkctl.transport.client import Client, HostError, P, R, Verb
from sparkctl.transport.pipe import Unreachable

# Beyond a verb's own timeout. The agent bounds each of its waits more tightly.
PATIENCE = 1800
RECONNECT_PAUSE = 1
FAREWELL_PATIENCE = 10
ONE_INSTALL_EACH = (
    "List a server once. Give each of two its own port, and its own vllm_python, image or packages."
)
_RUN_USERS_COMMANDS = (Host.run, Host.leave_balancer, Host.rejoin_balancer)


class Link:
    survey: Survey
    """The latest look at the host."""

    def __init__(
        self, target: Target, wanted: Launch, lease: float, run: Run, others: Container[str]
    ) -> None:
        """`others` has the names in the inventory."""
        self._others = others
        self.target = target
        self.name = target.name
        self.wanted = wanted
        """As the inventory and the play have it today."""
        self.report = run.add_host(target.name, [*target.secrets, *secrets_of_launch(wanted)])
        self.needs_unbroken_lease = False
        """While set, a reconnection that comes too late raises instead of carrying on."""
        self._lease = lease
        self.run = run
        self._client: Client | None = None
        self._held = False
        self._reconnecting = threading.Lock()
        self._give_up_at: float | None = None

    def open(self) -> None:
        self._note(self._connect())
        self.report.before = self.survey.state.release.id
        for change in self.survey.state.changes():
            self.run.secrets.update(secrets_of_launch(change.release.launch))
        # A state is also found by its port, so that a host can be renamed.
        record = self.survey.state.committed
        if record and (owner := record.change.host) != self.name and owner in self._others:
            self.report.before = self.report.release = self.report.running = None
            message = f"{self.name} has the port of {owner}, on the same machine"
            raise Refused(message, ONE_INSTALL_EACH)

    @property
    def is_open(self) -> bool:
        return hasattr(self, "survey")

    def require_release(self) -> None:
        if self.survey.state.release.launch.service is None and not self.survey.state.pending:
            raise Refused(
                "it has no release, and no vllm_service", "`sparkctl rollout` starts one."
            )

    def look(self) -> None:
        self._note(self.call(Host.survey))

    def hold(self, turn: str = "") -> None:
        if turn or not self._held:
            self._claim(turn)
            self._held = True

    def regain(self) -> None:
        """Take the host again if its guard has ended the lease, and look at what is left."""
        self.needs_unbroken_lease = False
        if not self.call(Host.is_held):
            self._claim()
        self.look()

    def release(self) -> None:
        """Free the host before returning, so that the next command does not find it busy."""
        if self._client and self._held:
            self._held = False
            with suppress(SparkctlError):
                reply = self._client.send(Host.let_go)
                self._client.result(Host.let_go, reply, FAREWELL_PATIENCE)

    def close(self) -> None:
        self._held = False
        if self._client:
            self._client.close()

    def call(self, verb: Verb[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Verbs can be repeated, so a held host is asked again over a new connection."""
        return self.call_until(lambda: None, verb, *args, **kwargs)

    def call_once(self, verb: Verb[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """For what is not worth waiting for a lost host."""
        return self._ask(lambda: None, verb, *args, **kwargs)

    def call_until(
        self, poll: Callable[[], None], verb: Verb[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """The same, but `poll` may raise to stop waiting."""
        while True:
            with self._reconnecting:  # another thread's new connection may not be open yet
                client = self._client
            try:
                result = self._ask(poll, verb, *args, **kwargs)
            except Unreachable as cause:
                if not self._held:
                    raise
                self._reconnect(client, cause, poll)
                if verb in _RUN_USERS_COMMANDS:
                    raise SparkctlError("the link broke while the command ran") from None
            else:
                self._give_up_at = None
                return result

    def _note(self, survey: Survey) -> None:
        self.survey = survey
        self.report.vllm_version = survey.install.vllm_version
        is_whole = survey.phase in (None, "staged", "restored") and not survey.site.unaccounted
        self.report.release = survey.state.release.id if is_whole else None
        self.report.running = survey.service.running

    def _ask(
        self, poll: Callable[[], None], verb: Callable[..., R], /, *args: Any, **kwargs: Any
    ) -> R:
        assert self._client
        patience = PATIENCE + kwargs.get("timeout", 0)
        reply = self._client.send(verb, *args, **kwargs)
        try:
            return self._client.result(verb, reply, patience, poll)
        finally:
            self.run.raise_if_abandoned()

    def _connect(self) -> Survey:
        self.run.raise_if_abandoned()
        endpoint = self.target.endpoint
        pipe = open_pipe(endpoint, loader.command(endpoint.python, "serve"))
        silence = min(30, max(4, self._lease / 4))
        self._client = Client(pipe, silence=silence, timeout=endpoint.timeout)
        return self._ask(lambda: None, Host.open, self.wanted, self.name)

    def _claim(self, turn: str = "") -> bool:
        assert self._client
        holder = f"{self.run.report.by} (sparkctl {self.run.report.command}, pid {os.getpid()})"
        claim = Claim(self.run.id, holder, self._lease, secrets.token_hex(6), self.name)
        unbroken = self._ask(
            lambda: None, Host.hold, claim, turn, self.run.report.command != "rollout"
        )
        self._client.keep_lease(self._lease)
        return unbroken

    def _reconnect(
        self, broken: Client | None, cause: Unreachable, poll: Callable[[], None]
    ) -> None:
        with self._reconnecting:
            if self._client is not broken:
                return
            if self._give_up_at is None:
                self._give_up_at = time.monotonic() + self._lease
                self.run.emit([self.name], "warning", f"reconnecting: {cause.message}")
            unbroken = self._rejoin(self._give_up_at, cause, poll)
        if self.needs_unbroken_lease and not unbroken:
            raise SparkctlError(
                "the link came back only after the lease had ended, so the change was given up",
                "Run the command again; a larger confirm_timeout rides out longer gaps.",
            )

    def _rejoin(self, deadline: float, cause: Unreachable, poll: Callable[[], None]) -> bool:
        while time.monotonic() < deadline:
            poll()
            try:
                if (error := self._connect().site.error) and not self.survey.site.error:
                    raise Unreachable(error)
                return self._claim()
            except SparkctlError as latest:
                assert self._client
                self._client.close()
                if isinstance(latest, HostError) and latest.kind == Busy.__name__:
                    self.close()  # it is there, and someone else's now
                    raise Unreachable(latest.message) from None
                # After a reboot, SSH answers sooner than Docker or a network mount does.
                cause = Unreachable(latest.message)
                time.sleep(RECONNECT_PAUSE)
        raise Unreachable(f"lost, and not back within {self._lease:g} s: {cause.message}")
