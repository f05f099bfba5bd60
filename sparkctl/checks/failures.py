"""A request that went wrong, and in which way."""

import json
import re

from sparkctl.agent.messages import HttpReply
from sparkctl.agent.replay import BUSY
from sparkctl.checks.verdict import NO_TIME, one_line


class ProbeFailed(Exception):
    """A request got no usable answer. `status` is 0 when it got none at all."""

    def __init__(self, message: str, status: int, *, misconfigured: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.misconfigured = misconfigured

    @property
    def unauthorized(self) -> bool:
        return self.status in (401, 403)

    @property
    def busy(self) -> bool:
        return self.status in BUSY

    @property
    def unsupported(self) -> bool:
        # vLLM also says 400 when it can't write its own NaN as JSON.
        return self.status in (400, 404, 405, 422, 501) and not re.search(r"\bnan\b", str(self))

    @property
    def is_a_fault(self) -> bool:
        """The server took the request, and then failed at it."""
        return not (self.unsupported or self.busy or isinstance(self, OutOfTime))


class OutOfTime(ProbeFailed):
    """The checks' budget cut a request off."""

    def __init__(self) -> None:
        super().__init__(NO_TIME, 0)


def checked(path: str, reply: HttpReply) -> HttpReply:
    if reply.status == 200:
        return reply
    if reply.status == 0:
        message = f"{path} gave no answer: {one_line(reply.error)}"
        raise ProbeFailed(message, 0, misconfigured=reply.misconfigured)
    try:
        reason = str(json.loads(reply.body)["error"]["message"])
    except (ValueError, KeyError, TypeError):
        reason = reply.body[:2000].decode(errors="replace")
    raise ProbeFailed(f"{path} answered {reply.status}: {one_line(reason)}", reply.status)
