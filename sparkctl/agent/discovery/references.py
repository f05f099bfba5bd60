"""Replaces a server's secrets by references to variables that the user will export."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain, count

from ..redaction import is_secret

REFERENCE = re.compile(r"\0(\w+)\0")
_VARIABLE_OF_FLAG = {"--api-key": "VLLM_API_KEY", "--hf-token": "HF_TOKEN"}


def reference(name: str) -> str:
    """Stands for the value of a variable. No real argument or value can hold a NUL."""
    return f"\0{name}\0"


class Secrets:
    """Names a variable for each secret: as its own or its flag, with a number if that is taken."""

    def __init__(self) -> None:
        self.values: dict[str, str] = {}

    def hide_env(self, env: Mapping[str, str]) -> dict[str, str]:
        return {name: self._hidden(name, name, value) for name, value in env.items()}

    def hide_args(self, words: Sequence[str]) -> list[str]:
        kept, flag = [], ""
        for word in words:
            if word.startswith("--") or re.fullmatch(r"-[a-zA-Z]{1,4}([.=].*)?", word):
                name, equals, value = word.partition("=")
                flag = _in_full(name.replace("_", "-"))
                kept.append(f"{name}={self._of_flag(flag, value)}" if equals else word)
            else:
                kept.append(self._of_flag(flag, word))
        return kept

    def _of_flag(self, flag: str, value: str) -> str:
        name = "VLLM_" + re.sub(r"\W+", "_", flag.lstrip("-") or "model", flags=re.ASCII).upper()
        return self._hidden(flag, _VARIABLE_OF_FLAG.get(flag, name), value)

    def _hidden(self, label: str, stem: str, value: str) -> str:
        if not value or REFERENCE.search(value) or not is_secret(label, value):
            return value
        names = chain([stem], (f"{stem}_{number}" for number in count(2)))
        return reference(next(it for it in names if self.values.setdefault(it, value) == value))


def _in_full(flag: str) -> str:
    """argparse takes any unambiguous beginning of a flag."""
    matching = (each for each in _VARIABLE_OF_FLAG if each.startswith(flag))
    return next(matching, flag) if len(flag) >= len("--api") else flag
