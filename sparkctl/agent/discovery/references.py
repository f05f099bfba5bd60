"""Replaces a server's secrets by references to variables that the user will export."""

import re
from collections.abc import Mapping, Sequence

from ..redaction import is_secret

REFERENCE = re.compile(r"\0(\w+)\0")
_VARIABLE_OF_FLAG = {"--api-key": "VLLM_API_KEY", "--hf-token": "HF_TOKEN"}


def reference(name: str) -> str:
    """Stands for the value of a variable. No real argument or value can hold a NUL."""
    return f"\0{name}\0"


def env_without_secrets(env: Mapping[str, str]) -> dict[str, str]:
    return {name: reference(name) if _hides(name, value) else value for name, value in env.items()}


def args_without_secrets(words: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """A variable is named for its flag, and numbered if that name has another value in `env`."""
    taken = dict(env)

    def hidden(flag: str, value: str) -> str:
        if not _hides(flag, value):
            return value
        stem = "VLLM_" + re.sub(r"\W+", "_", flag.lstrip("-"), flags=re.ASCII).upper()
        name = stem = _VARIABLE_OF_FLAG.get(flag, stem)
        number = 1
        while taken.setdefault(name, value) != value:
            number += 1
            name = f"{stem}_{number}"
        return reference(name)

    kept, flag = [], "model"
    for word in words:
        if word.startswith("--") or re.fullmatch(r"-[a-zA-Z]{1,4}([.=].*)?", word):
            name, equals, value = word.partition("=")
            flag = _in_full(name.replace("_", "-"))
            kept.append(f"{name}={hidden(flag, value)}" if equals else word)
            flag = "model" if equals else flag
        else:
            kept.append(hidden(flag, word))
    return kept


def _hides(name: str, value: str) -> bool:
    return bool(value) and not REFERENCE.search(value) and is_secret(name, value)


def _in_full(flag: str) -> str:
    """argparse takes any unambiguous beginning of a flag."""
    matching = (each for each in _VARIABLE_OF_FLAG if each.startswith(flag))
    return next(matching, flag) if len(flag) >= len("--api") else flag
