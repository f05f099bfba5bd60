"""`logs`: the latest start's serve log."""

import re
from dataclasses import dataclass

from sparkctl.agent.host import Host
from sparkctl.deploy.link import Link
from sparkctl.errors import BadInput
from sparkctl.release.route import stored_secrets
from sparkctl.text import printable


@dataclass(frozen=True)
class Log:
    lines: list[str]


def check_pattern(pattern: str) -> None:
    try:
        re.compile(pattern)
    except re.error as error:
        raise BadInput(f"{pattern!r} is not a regular expression: {error}") from None


def read_log(link: Link, lines: int, pattern: str | None) -> Log:
    """Its last lines, or with a pattern the first that match."""
    link.run.secrets.update(stored_secrets(link))
    if pattern is None:
        found = link.call(Host.log_tail, lines)
    else:
        found = link.call(Host.search_log, [pattern], lines).get(pattern, [])
    return Log([link.run.redact(printable(line)) for line in found])
