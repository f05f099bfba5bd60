"""`logs`: each patch set's code ran, and none reported trouble."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from sparkctl.checks.answers import CHAT
from sparkctl.checks.causes import split_prefix
from sparkctl.checks.client import ROUTES, Client
from sparkctl.checks.config import LogsConfig
from sparkctl.checks.failures import ProbeFailed
from sparkctl.checks.server import Server
from sparkctl.checks.verdict import Verdict, failed, one_line, passed, skipped

CHECK = "logs"
_STARTED = "Starting vLLM|Application startup complete"


@dataclass(frozen=True)
class Expectation:
    """What an applied patch set should leave in the log."""

    patchset: str
    exercise: Sequence[Mapping[str, object]] = ()
    confirm: Sequence[str] = ()
    forbid: Sequence[str] = ()


def exercise(client: Client, expectations: Sequence[Expectation]) -> Verdict | None:
    """Send the requests that make the patched paths run. A verdict means that one failed."""
    for expectation in expectations:
        for request in expectation.exercise:
            path = _route(client, request)
            if path is None:
                continue
            client.server.progress(f"exercising {expectation.patchset}")
            try:
                client.send(path, {**request, "stream": False})
            except ProbeFailed as failure:
                return failed(CHECK, f"{expectation.patchset}: its exercise failed: {failure}")
    return None


def _route(client: Client, request: Mapping[str, object]) -> str | None:
    """None for a request that is meant for another kind of model."""
    if ("input" in request) == (client.task == "generate"):
        return None
    return CHAT if "messages" in request else ROUTES.get(client.task)


def run(
    server: Server,
    config: LogsConfig,
    expectations: Sequence[Expectation],
    confirmed: Collection[str],
) -> Verdict:
    """What `confirmed` names was seen at the commit, and need not be in the log any more."""
    server.progress("searching the log")
    found = search(server, config, expectations, confirmed)
    settled = [
        each.patchset
        for each in expectations
        if each.patchset in confirmed and not found.keys() >= set(each.confirm)
    ]
    still_open = [
        replace(each, confirm=()) if each.patchset in settled else each for each in expectations
    ]
    verdict = judge(still_open, found)
    if verdict.blocking or not settled:
        return verdict
    earlier = f"{', '.join(settled)}: confirmed at the commit"
    seen = verdict.numbers.get("confirmed", 0)
    summary = f"{earlier}; {verdict.summary}" if seen else earlier
    return passed(CHECK, summary).showing({**verdict.numbers, "confirmed": seen + len(settled)})


def is_whole(server: Server) -> bool:
    """Whether the log still reaches back to the server's start."""
    return any(found.get(_STARTED) for found in server.search_log([_STARTED]).values())


def search(
    server: Server,
    config: LogsConfig,
    expectations: Sequence[Expectation],
    confirmed: Collection[str],
) -> dict[str, str]:
    """For each pattern that any rank has logged in this start, the first such line."""
    confirm = {pattern for each in expectations for pattern in each.confirm}
    forbid = {pattern for each in expectations for pattern in each.forbid}
    awaited = {
        line for each in expectations if each.patchset not in confirmed for line in each.confirm
    }
    deadline = time.monotonic() + config.timeout
    found: dict[str, str] = {}
    while wanted := sorted((confirm | forbid) - found.keys()):
        for matches in server.search_log(wanted).values():
            found = {pattern: lines[0] for pattern, lines in matches.items() if lines} | found
        if awaited <= found.keys() or forbid & found.keys() or time.monotonic() >= deadline:
            break
        server.sleep(min(0.5, config.timeout))
    return found


def judge(expectations: Sequence[Expectation], found: Mapping[str, str]) -> Verdict:
    confirm = [(each.patchset, pattern) for each in expectations for pattern in each.confirm]
    forbid = [(each.patchset, pattern) for each in expectations for pattern in each.forbid]
    missing = [(name, pattern) for name, pattern in confirm if pattern not in found]
    forbidden = [(name, pattern) for name, pattern in forbid if pattern in found]
    problems = [f"{name}: the log has '{_message(found[p])}'" for name, p in forbidden]
    problems += [f"{name}: no line of this start matches '{p}'" for name, p in missing]
    if problems:
        verdict = failed(CHECK, "; ".join(problems), _waiver(missing[0][0]) if missing else "")
    elif confirm or forbid:
        seen = [_credited(name, _message(found[pattern])) for name, pattern in confirm]
        verdict = passed(CHECK, "; ".join(seen) or "nothing forbidden was logged")
    else:
        return skipped(CHECK, "no patch set names a line to look for")
    confirmed = len(confirm) - len(missing)
    return verdict.showing(
        {"confirmed": confirmed, "missing": len(missing), "forbidden": len(forbidden)}
    )


def _message(line: str) -> str:
    return one_line(split_prefix(line)[1], 160)


def _credited(name: str, message: str) -> str:
    return message if name in message else f"{name}: {message}"


def _waiver(name: str) -> str:
    return (
        "The patch is in place, but nothing shows that it ran. If this model never reaches its "
        f"code, waive it in the playbook: patchsets: [{{name: {name}, confirm: false}}]"
    )
