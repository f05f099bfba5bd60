"""Sends the probes to a server that has the tracer, and reads what it logs of each."""

import secrets
from collections.abc import Sequence

from sparkctl.checks import Server
from sparkctl.checks.client import ROUTES, Client, connect
from sparkctl.checks.failures import ProbeFailed
from sparkctl.checks.probes.texts import vocabulary_of
from sparkctl.errors import SparkctlError
from sparkctl.trace.diagnosis import diagnose
from sparkctl.trace.model import Probe, Store, Trace
from sparkctl.trace.prompts import DECODED, Prompt, fitting_length, make_prompts
from sparkctl.trace.tracer_log import Entry, entries_in, line_pattern

_REQUEST_TIMEOUT = 600
_MAX_LINES = 50_000
_LOG_PAUSES = (0.05, 0.2, 0.5, 1, 2, 4, 8)
"""A journal or a container's log may lag behind the answer."""


def trace_server(server: Server, tokens: int | None = None) -> Trace:
    try:
        client = connect(server, _REQUEST_TIMEOUT)
        if client.task == "other":
            raise SparkctlError("the server has no completion or pooling route to probe")
        return _trace(client, tokens)
    except ProbeFailed as failure:
        raise SparkctlError(f"a probe failed: {failure}") from failure


def _trace(client: Client, tokens: int | None) -> Trace:
    session = _Session(client)
    vocabulary = vocabulary_of(client)
    session.send(vocabulary[:2], "layout")
    layout = next((entry.layout for entry in session.entries if entry.layout), None)
    if layout is None:
        raise SparkctlError("the tracer's record of the KV cache groups is not in the serve log")
    length = fitting_length(layout, client.max_length, tokens)
    sent = []
    for prompt in make_prompts(vocabulary, length, client.max_length) if layout.caching else ():
        client.server.progress(f"probing: {prompt.name}, {len(prompt.tokens):,} tokens")
        sent.append((prompt, session.send(prompt.tokens, "probe")))
    session.send(vocabulary[:2], "probe")  # once this is in the log, all before it is too
    probes = tuple(_probe(prompt, request, session.entries) for prompt, request in sent)
    diagnosis = diagnose(layout, probes)
    return Trace(model=client.model.id, layout=layout, probes=probes, diagnosis=diagnosis)


class _Session:
    """The salt marks a request for the tracer, and keeps its blocks apart from other clients'."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._run = secrets.token_hex(8)
        self.entries: list[Entry] = []

    def send(self, tokens: Sequence[int], use: str) -> str:
        """Returns the engine's id for the request, once its lookup is in the log."""
        known = self._requests()
        body: dict[str, object] = {"input": tokens}
        if self._client.task == "generate":
            body = {"prompt": tokens, "max_tokens": DECODED, "temperature": 0, "ignore_eos": True}
        salt = f"sparkctl-trace-{self._run}-{use}"
        self._client.send(ROUTES[self._client.task], {**body, "cache_salt": salt})
        for pause in _LOG_PAUSES:
            self._client.server.sleep(pause)
            self._read_log()
            if new := self._requests() - known:
                return new.pop()
        raise SparkctlError(
            "the probe was answered, but the tracer's record of it is not in the serve log",
            "The engine's standard output must reach the log that `sparkctl logs` shows, and its "
            "scheduler must look prompts up through KVCacheManager.get_computed_blocks.",
        )

    def _requests(self) -> set[str]:
        return {entry.lookup.request for entry in self.entries if entry.lookup}

    def _read_log(self) -> None:
        pattern = line_pattern(self._run)
        by_host = self._client.server.search_log([pattern], _MAX_LINES)
        self.entries = [
            entry for found in by_host.values() for entry in entries_in(found[pattern], self._run)
        ]


def _probe(prompt: Prompt, request: str, entries: Sequence[Entry]) -> Probe:
    """A request that waits for room is looked up at every step; the one that admits it counts."""
    admitted = None
    stores: list[Store] = []
    for entry in entries:
        if entry.lookup and entry.lookup.request == request and not stores:
            admitted = entry.lookup
        elif entry.store and entry.store.request == request:
            stores.append(Store(tokens=entry.store.tokens, groups=entry.store.groups))
    if admitted is None:
        raise SparkctlError(f"the serve log no longer has the lookup of the probe {prompt.name}")
    return Probe(
        name=prompt.name,
        tokens=len(prompt.tokens),
        shared=prompt.shared,
        hit=admitted.hit,
        engine=admitted.engine,
        lookups=admitted.lookups,
        cache_blocks=tuple(stores),
    )
