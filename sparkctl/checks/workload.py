"""Reads a workload: a file of the requests that a user's own clients send."""

import hashlib
import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from sparkctl.checks.answers import CHAT, COMPLETIONS, EMBEDDINGS, MESSAGES, RESPONSES
from sparkctl.checks.verdict import one_line
from sparkctl.errors import BadInput

ROUTES = {
    CHAT: "messages",
    COMPLETIONS: "prompt",
    EMBEDDINGS: "input",
    RESPONSES: "input",
    MESSAGES: "messages",
}
"""Those that a workload may use, each with the key that holds its prompt."""
MAX_LINE = 16 << 20
# Neighbours stay together in the sample, since the turns of a conversation share a prefix.
_RUN = 4
_MOST_RUNS = 64
_MOST_CHARACTERS = 32 << 20
_RESPONSES_KEYS = {
    "instructions",
    "max_output_tokens",
    "tools",
    "reasoning",
    "stream",
    "temperature",
}
_FORM = 'Each line is one request body, or {"url": "/v1/chat/completions", "body": {...}}.'


@dataclass(frozen=True)
class Entry:
    line: int
    path: str
    body: dict[str, Any]


@dataclass(frozen=True)
class Workload:
    name: str
    entries: tuple[Entry, ...]
    """A sample, in an order in which any first part is a fair sample too."""
    total: int
    """The requests in the file."""

    @cached_property
    def digest(self) -> str:
        requests = [(entry.path, entry.body) for entry in self.entries]
        return hashlib.sha256(json.dumps(requests).encode()).hexdigest()[:16]


def load_workload(path: Path) -> Workload:
    """Check every line, and keep a sample that is the same each time."""
    chance = random.Random(0)
    kept: dict[float, list[tuple[int, str]]] = {}
    total = size = 0
    bar = lot = 1.0
    for number, line in _lines(path):
        parse_line(path, number, line)
        if total % _RUN == 0:
            lot = chance.random()
        total += 1
        if lot < bar:
            kept.setdefault(lot, []).append((number, line))
            size += len(line)
        while len(kept) > _MOST_RUNS or (size > _MOST_CHARACTERS and len(kept) > 1):
            bar = max(kept)
            size -= sum(len(text) for _, text in kept.pop(bar))
    if not total:
        raise BadInput(f"{path}: the workload has no requests", _FORM)
    entries = (parse_line(path, *each) for lot in sorted(kept) for each in kept[lot])
    return Workload(path.name, tuple(entries), total)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open(encoding="utf-8", errors="surrogateescape") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
                if len(line) > MAX_LINE:
                    raise BadInput(f"{path}:{number}: longer than {MAX_LINE >> 20} MiB", _FORM)
                if line := line.lstrip("\ufeff").strip():  # `cat` leaves marks in mid-file
                    yield number, line
    except OSError as error:
        raise BadInput(f"{path}: can't be read: {error.strerror}") from error


def parse_line(path: Path, number: int, line: str) -> Entry:
    def bad(problem: str, hint: str = _FORM) -> BadInput:
        return BadInput(f"{path}:{number}: {problem}", hint)

    try:
        document = json.loads(line.encode().decode(), parse_constant=int)
    except UnicodeError:
        raise bad("not UTF-8 text", "Save the file as UTF-8.") from None
    except json.JSONDecodeError as error:
        raise bad(f"not JSON: {error.msg} (column {error.colno})") from None
    except (ValueError, RecursionError):
        raise bad("not JSON: it has a NaN, or is nested too deeply") from None
    if not isinstance(document, dict):
        raise bad("not a JSON object")
    body = document.get("body", document)
    if not isinstance(body, dict):
        raise bad("`body` is not a JSON object")
    route = document.get("url") or _route_of(body)
    if not route:
        raise bad("the request has no `messages`, `prompt` or `input`")
    if not isinstance(route, str) or route not in ROUTES:
        raise bad(f"`url` can't be {one_line(str(route), 60)}", f"It takes {', '.join(ROUTES)}.")
    prompt = body.get(ROUTES[route])
    if not prompt or not isinstance(prompt, list if ROUTES[route] == "messages" else str | list):
        raise bad(f"`{ROUTES[route]}` is missing, empty or of the wrong type")
    return Entry(number, route, body)


def _route_of(body: dict[str, Any]) -> str | None:
    if "messages" in body:
        return MESSAGES if "system" in body else CHAT
    if "input" in body:
        return RESPONSES if body.keys() & _RESPONSES_KEYS else EMBEDDINGS
    return COMPLETIONS if "prompt" in body else None
