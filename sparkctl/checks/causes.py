"""Finds why a server died in the tail of its log."""

import re
from collections.abc import Sequence

from sparkctl.text import printable

_PREFIX = re.compile(
    r"""^(?:.*?\((?P<process>[\w:. -]+?)\ pid=\d+[^)]*\)\ ?)?
        (?:\[rank\d+\]:\ ?)?
        (?:(?:DEBUG|INFO|WARNING|ERROR|CRITICAL)\ [\d-]+\ [\d:.]+\ \[[^\]]*\]\ ?)?""",
    re.VERBOSE,
)
_EXCEPTION = re.compile(r"(?:[A-Za-z_]\w*\.)*(?:[A-Z]\w*)?(?:Error|Exception|Failed)(?::|$)")
_NATIVE = re.compile(
    r"Segmentation fault|Illegal instruction|Bus error|Fatal Python error|what\(\):|\bKilled\b"
    r"|command not found|: not found$|No such file or directory|Permission denied|: error: "
)
# What the processes around a failure say about it.
_ECHO = re.compile(
    r"Engine core initialization failed|EngineDeadError|EngineGenerateError|See root cause above"
    r"|WorkerProc initialization failed|Worker failed with error|RuntimeError: cancelled"
    r"|KeyboardInterrupt|CancelledError|BrokenPipeError|Connection (?:closed|reset) by peer"
)
_FATAL = re.compile(r"failed to start|encountered a fatal error|WorkerProc hit an exception")
# How a mod folder's run.sh refuses a start.
_REFUSAL = "[sparkctl] ERROR: "
_CHAINED = re.compile(r"During handling of the above|The above exception was the direct")
_INVALID_CONFIG = re.compile(r"ValidationError: \d+ validation errors? for \w+$")


def root_cause(log_lines: Sequence[str], ending: str = "") -> str:
    """The engine's own exception. Failing any, how the process ended and its last line."""
    entries = entries_of(log_lines)
    texts = [text for _, text in entries if text.strip()]
    for text in reversed(texts):
        if text.startswith(_REFUSAL):
            return text.removeprefix(_REFUSAL)
    exceptions = [text for text in texts if _EXCEPTION.match(text)]
    own = [text for text in exceptions if not _ECHO.search(text)]
    native = [text for text in texts if _NATIVE.search(text) and text not in exceptions]
    # A healthy start logs tracebacks too, so an exception far from the end proves little.
    recent = [text for text in own if text in texts[-_last_words(texts) :]]
    echoes = [text for text in exceptions if text not in own]
    candidates = _announced(entries) or recent or native or echoes
    if candidates:
        return candidates[-1].strip()
    last_line = f"its last line: {texts[-1].strip()}" if texts else ""
    return "; ".join(filter(None, (ending, last_line)))


def entries_of(log_lines: Sequence[str]) -> list[tuple[str, str]]:
    """Each line, split. Pydantic's heading gets the first error that it heads, and its field."""
    entries = [split_prefix(line) for line in log_lines]
    for index, (process, heading) in enumerate(entries):
        if _INVALID_CONFIG.search(heading):
            told = [text for writer, text in entries[index + 1 :] if writer == process][:2]
            error = told[:1] if "".join(told).startswith(" ") else told
            parts = [text.partition(" [type=")[0].strip() for text in error]
            entries[index] = process, ": ".join([heading, *parts])
    return entries


def split_prefix(line: str) -> tuple[str, str]:
    """The name of the process that wrote the line, and what it wrote."""
    plain = printable(line).rstrip()
    prefix = _PREFIX.match(plain)
    assert prefix, "every part of the prefix is optional"
    return prefix["process"] or "", plain[prefix.end() :]


def _announced(entries: Sequence[tuple[str, str]]) -> list[str]:
    """The chain of exceptions after the first announcement of a fatal error."""
    for index, (process, text) in enumerate(entries):
        if _FATAL.search(text):
            chain = _chain([text for writer, text in entries[index:] if writer == process])
            if chain:
                return chain
    return []


def _chain(texts: Sequence[str]) -> list[str]:
    chain: list[str] = []
    expecting = True
    for text in texts:
        if _CHAINED.match(text):
            expecting = True
        elif expecting and _EXCEPTION.match(text):
            chain.append(text)
            expecting = False
    return [text for text in chain if not _ECHO.search(text)]


def _last_words(texts: Sequence[str]) -> int:
    """How many lines follow the last sign that the server was making progress."""
    for count, text in enumerate(reversed(texts)):
        if re.search(r"Application startup complete|Loading weights took|Starting to load", text):
            return max(count, 1)
    return len(texts)
