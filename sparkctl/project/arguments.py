"""A play's `args`, as the words that `vllm serve` gets for each flag."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from sparkctl.documents import Table

# vLLM's other switches have a --no- form, and some of those are on by default.
_ONLY_EVER_ON = (
    "aggregate-engine-logging",
    "data-parallel-multi-port-external-lb",
    "disable-log-stats",
    "grpc",
    "headless",
)
_FLAG = re.compile(r"(--?[A-Za-z][\w.+-]*)(?:=.*|\s+(.*))?", re.DOTALL)
_SHORT = {"tp": "tensor-parallel-size", "pp": "pipeline-parallel-size", "q": "quantization"}


def parse_arguments(written: object) -> dict[str, tuple[str, ...]]:
    """By each flag's name, in order. Raises ValueError."""
    if isinstance(written, str):
        written = shlex.split(written.replace("\\\n", " "))
    if isinstance(written, Mapping):
        pairs = [*_of_mapping(written)]
    elif isinstance(written, Sequence):
        pairs = [*_of_words(written)]
    else:
        raise ValueError("should be a mapping of flags to values, or a list of strings")
    flags: dict[str, tuple[str, ...]] = {}
    for name, words in pairs:
        if any("\0" in word for word in words):
            raise ValueError(f"{name} has a character that no argument can hold")
        if name == "model":
            raise ValueError("the model goes in the play's `model`, not among its args")
        if words:
            flags[name] = (*flags.get(name, ()), *words)
    return flags


def flag_name(flag: str) -> str:
    """vLLM takes `max_model_len` for `max-model-len`, but not after the dot of a JSON path."""
    name, dot, path = flag.lstrip("-").partition(".")
    return _SHORT.get(name, name.replace("_", "-")) + dot + path


def values_of(words: Sequence[str]) -> list[str]:
    """Without the flag itself."""
    flag, equals, value = words[0].partition("=") if words else ("", "", "")
    return [*([value] if equals else []), *(word for word in words[1:] if word != flag)]


def _of_mapping(written: Mapping[object, object]) -> Iterator[tuple[str, list[str]]]:
    as_typed = written.as_written() if isinstance(written, Table) else written
    for key, value in written.items():
        if not _FLAG.fullmatch(f"--{str(key).lstrip('-')}") or re.search(r"[=\s]", str(key)):
            raise ValueError(f"{key!r} is not the name of a flag")
        name = flag_name(str(key))
        if value is True or value is None:
            yield name, [f"--{name}"]
        elif value is False:
            has_opposite = name not in _ONLY_EVER_ON and not name.startswith("no-")
            yield name, [f"--no-{name}"] * has_opposite
        elif isinstance(value, list | tuple):
            yield name, [f"--{name}", *map(_word, value)] if value else []
        else:  # a revision such as 1e5 or 0123 is the text that was typed
            yield name, [f"--{name}", _word(as_typed[key])]


def _of_words(written: Sequence[object]) -> Iterator[tuple[str, list[str]]]:
    name = None
    for word in map(_word, written):
        if flag := _FLAG.fullmatch(word):
            name = flag_name(flag[1])
            yield name, [flag[1], *_split(flag[2])] if flag[2] else [word.rstrip()]
        elif name is None:
            raise ValueError(f"{word!r} follows no flag; the model goes in the play's `model`")
        else:
            yield name, [word]


def _split(rest: str) -> list[str]:
    """What follows a flag in the same string, as in `- --max-model-len 4096`."""
    return [rest.strip()] if rest.lstrip().startswith(("{", "[")) else shlex.split(rest)


def _word(value: object) -> str:
    return json.dumps(value) if isinstance(value, Mapping | list | bool) else str(value)
