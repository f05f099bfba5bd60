"""The words of a `vllm serve` command line."""

import os
import re
from collections.abc import Collection, Iterable, Sequence

RANK_FLAGS = ("--nnodes", "--node-rank", "--master-addr", "--headless")

_LONG_NAMES = {
    "-tp": "--tensor-parallel-size",
    "-pp": "--pipeline-parallel-size",
    "-dp": "--data-parallel-size",
    "-ep": "--enable-expert-parallel",
    "-q": "--quantization",
    "-n": "--nnodes",
    "-r": "--node-rank",
}
_SERVER_MODULE = re.compile(r"vllm\.entrypoints\.[\w.]*api_server")

Group = list[str]
"""A flag and its values."""


def after_program(words: Sequence[str]) -> list[str] | None:
    """What follows `vllm serve` or its `python -m` forms. None if the words start no server."""
    for at, word in enumerate(words):
        is_cli = os.path.basename(word) == "vllm" or word.endswith("vllm.entrypoints.cli.main")
        if (is_cli or word == "-mvllm") and list(words[at + 1 : at + 2]) == ["serve"]:
            return list(words[at + 2 :])
        if _SERVER_MODULE.fullmatch(word.removeprefix("-m")):
            return list(words[at + 1 :])
    return None


def grouped(words: Iterable[str]) -> list[Group]:
    groups: list[Group] = []
    for word in words:
        if _is_flag(word) or not groups:
            groups.append([word])
        else:
            groups[-1].append(word)
    return groups


def flag_of(group: Group) -> str:
    """In the one spelling that vLLM reduces it to."""
    flag, dot, key = group[0].partition("=")[0].partition(".")
    return _LONG_NAMES.get(flag, flag.replace("_", "-")) + dot + key


def values_of(group: Group) -> list[str]:
    _, equals, value = group[0].partition("=")
    return [value, *group[1:]] if equals else group[1:]


def value_of(words: Iterable[str], flag: str) -> str | None:
    """The last one given, as for argparse."""
    values = [value for g in grouped(words) if flag_of(g) == flag for value in values_of(g)[:1]]
    return values[-1] if values else None


def without(words: Iterable[str], flags: Collection[str]) -> list[str]:
    return [word for group in grouped(words) if flag_of(group) not in flags for word in group]


def spelled_out(words: Iterable[str]) -> list[str]:
    """`-tp=2` becomes `--tensor-parallel-size 2`, which a play can hold as a key and a value."""
    spelled = []
    for group in grouped(words):
        values = values_of(group)
        can_split = flag_of(group).startswith("--") and not any(map(_is_flag, values))
        spelled += [flag_of(group), *values] if can_split else group
    return spelled


def split_model(words: Sequence[str]) -> tuple[str | None, list[str]]:
    if words and not _is_flag(words[0]):
        return words[0], list(words[1:])
    return value_of(words, "--model"), without(words, ["--model"])


def as_mapping(words: Sequence[str]) -> dict[str, object] | None:
    """The form of vLLM's --config file, if that gives exactly these words back."""
    mapping: dict[str, object] = {}
    for flag, *values in grouped(words):
        key = flag.removeprefix("--")
        if not re.fullmatch(r"--[a-z][a-z0-9-]*(\.[\w.-]+)?", flag) or key in mapping:
            return None
        typed = [_typed(value) for value in values]
        mapping[key] = True if not typed else typed[0] if len(typed) == 1 else typed
    return mapping


def _is_flag(word: str) -> bool:
    return bool(re.match(r"--?[a-zA-Z][\w.+-]*(=|$)", word))


def _typed(text: str) -> object:
    is_number = re.fullmatch(r"-?\d{1,15}(\.\d+)?", text, re.ASCII)
    number = (float(text) if "." in text else int(text)) if is_number else None
    return number if number is not None and str(number) == text else text
