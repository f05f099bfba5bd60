"""Writes a server's settings for an inventory or a play: secrets as lookups, the rest as text."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, count
from typing import Any

from sparkctl.agent.discovery.commandline import SECRET_FLAGS, in_full
from sparkctl.agent.redaction import is_secret

REFERENCE = re.compile(r"\0(\w+)\0")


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
                flag = in_full(name)
                kept.append(f"{name}={self._of_flag(flag, value)}" if equals else word)
            else:
                kept.append(self._of_flag(flag, word))
        return kept

    def _of_flag(self, flag: str, value: str) -> str:
        name = "VLLM_" + re.sub(r"\W+", "_", flag.lstrip("-") or "model", flags=re.ASCII).upper()
        return self._hidden(flag, SECRET_FLAGS.get(flag, name), value)

    def _hidden(self, label: str, stem: str, value: str) -> str:
        if not value or REFERENCE.search(value) or not is_secret(label, value):
            return value
        names = chain([stem], (f"{stem}_{number}" for number in count(2)))
        return reference(next(it for it in names if self.values.setdefault(it, value) == value))


def _quoted(text: str) -> str:
    """So that the inventory, whose values are templates, gives this very text back."""
    is_template = any(opening in text for opening in ("{{", "{%", "{#"))
    return text.replace("{", "{{ '{' }}") if is_template else text


def with_lookups(data: Any, escape: Callable[[str], str] = _quoted) -> Any:
    """Text from a recipe or a host stays text: only our own references become templates."""
    if isinstance(data, dict):
        return {key: with_lookups(value, escape) for key, value in data.items()}
    if isinstance(data, list):
        return [with_lookups(item, escape) for item in data]
    if isinstance(data, str):
        return REFERENCE.sub(r"{{ lookup('env', '\1') }}", escape(data))
    return data
