"""Reads a vLLM server's command line and environment."""

import os
import re
from collections.abc import Mapping, Sequence

from ..redaction import is_secret, redact

_PYTHON = re.compile(r"python[\d.]*t?")
_ENTRY = re.compile(
    r"(?:\S*/)?vllm serve(?: |$)|-m ?vllm(?:\.entrypoints\.cli\.main)? serve(?: |$)"
    r"|-m ?vllm\.entrypoints\.[\w.]*api_server(?: |$)"
)
SECRET_FLAGS = {"--api-key": "VLLM_API_KEY", "--hf-token": "HF_TOKEN"}
"""Each with the variable that does its job."""


def is_server(argv: Sequence[str]) -> bool:
    """True of the interpreter that serves, and not of a shell or a `grep` that names it."""
    if not _PYTHON.fullmatch(os.path.basename(argv[0])):
        return False
    at = 1
    while at < len(argv) and argv[at].startswith("-") and argv[at][:2] not in ("-m", "-c"):
        at += 2 if argv[at] in ("-X", "-W") else 1
    return bool(_ENTRY.match(" ".join(word.replace(" ", "_") for word in argv[at : at + 3])))


def flag(argv: Sequence[str], *names: str) -> str | None:
    """The last value given, as for argparse."""
    found = None
    for word, following in zip(argv, [*argv[1:], ""], strict=True):
        name, equals, value = word.partition("=")
        if name.replace("_", "-") in names:
            found = value if equals else following
    return found


def number(argv: Sequence[str], *names: str) -> int | None:
    value = flag(argv, *names)
    return int(value) if value and value.isdecimal() else None


def without_secrets(
    argv: Sequence[str], environment: Mapping[str, str]
) -> tuple[tuple[str, ...], dict[str, str | None]]:
    """A secret flag becomes the variable that does its job, with None for a value."""
    env = {
        name: None if is_secret(name, value) else value
        for name, value in sorted(environment.items())
    }
    kept, values_left = [], 0
    for word in argv:
        name, equals, _ = word.partition("=")
        if variable := SECRET_FLAGS.get(in_full(name)):
            env[variable] = None
            # --api-key takes any number of keys.
            values_left = 0 if equals else len(argv) if variable == "VLLM_API_KEY" else 1
        elif values_left and not word.startswith("-"):
            values_left -= 1
        else:
            values_left = 0
            kept.append(redact(word))
    return tuple(kept), env


def in_full(name: str) -> str:
    """argparse takes any unambiguous beginning of a flag, so of a secret one too."""
    name = name.replace("_", "-")
    matching = (each for each in SECRET_FLAGS if each.startswith(name))
    return next(matching, name) if len(name) >= len("--api") else name
