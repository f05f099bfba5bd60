"""Reads lines of shell, and Compose's `${NAME:-default}`, without running anything."""

import re
from collections.abc import Callable, Iterator

Lookup = Callable[[str], str | None]
"""A variable's value, or None if it is not set."""

_PARAMETER = re.compile(r"(\w+)(?:(:?)([-+?])(.*))?", re.DOTALL | re.ASCII)
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_BETWEEN_WORDS = re.compile(
    r"(?P<redirection>(?:\d?>>?|&>>?|<)(?:&[\d-]|[ \t]*[^\s;&|]+))"
    r"|(?P<end>&&|\|\||[;&|\n])|[ \t]+|\\\n|#[^\n]*"
)


class Unreadable(ValueError):
    """Only a shell could tell what the text means, or not even a shell."""


def interpolate(text: str, lookup: Lookup, unset: Callable[[str], str]) -> str:
    """As Compose does: `$$` is a dollar sign, and `unset` gives what has no value or default."""
    result, at = "", 0
    while (dollar := text.find("$", at)) >= 0:
        result += text[at:dollar]
        if text.startswith("$$", dollar):
            value, at = "$", dollar + 2
        else:
            value, at = _parameter(text, dollar, lookup, unset)
        result += value
    return result + text[at:]


def commands(script: str, lookup: Lookup) -> Iterator[list[str]]:
    """The words of each command, without redirections.

    A command is read only when it is asked for, so `lookup` can follow the script's assignments.
    """
    words: list[str] = []
    at = 0
    while at < len(script):
        if between := _BETWEEN_WORDS.match(script, at):
            at = between.end()
            if between["end"] and words:
                yield words
                words = []
        elif script[at] in "<>":
            raise Unreadable(f"a {script[at]} leads nowhere")
        else:
            is_assignment = all("=" in word or word == "export" for word in words)
            found, at = _word(script, at, lookup, is_assignment)
            words += found
    if words:
        yield words


def _word(script: str, at: int, lookup: Lookup, may_assign: bool) -> tuple[list[str], int]:
    """One word as written, which an unquoted variable can turn into several or none."""
    splits = not (may_assign and re.match(r"\w+=", script[at:]))
    words, has_quotes = [""], False
    while at < len(script) and script[at] not in " \t\n;&|<>":
        char = script[at]
        if char == "'":
            end = script.find("'", at + 1)
            if end < 0:
                raise Unreadable("a ' is never closed")
            text, at, has_quotes = script[at + 1 : end], end + 1, True
        elif char == '"':
            (text, at), has_quotes = _double_quoted(script, at + 1, lookup), True
        elif char == "\\":
            text, at = script[at + 1 : at + 2].strip("\n"), at + 2
        elif char in "$`":
            text, at = _parameter_of_shell(script, at, lookup)
            *whole, text = re.split(r"[ \t\n]+", text) if splits else [text]
            for each in whole:
                words[-1:] = [words[-1] + each, ""]
        else:
            text, at = char, at + 1
        words[-1] += text
    return [word for word in words if word or (has_quotes and len(words) == 1)], at


def _double_quoted(script: str, at: int, lookup: Lookup) -> tuple[str, int]:
    result = ""
    while at < len(script):
        if script[at] == '"':
            return result, at + 1
        if script[at] == "\\" and script[at + 1 : at + 2] in tuple('$`"\\\n'):
            text, at = script[at + 1].strip("\n"), at + 2
        elif script[at] in "$`":
            text, at = _parameter_of_shell(script, at, lookup)
        else:
            text, at = script[at], at + 1
        result += text
    raise Unreadable('a " is never closed')


def _parameter_of_shell(script: str, at: int, lookup: Lookup) -> tuple[str, int]:
    if script.startswith(("`", "$("), at):
        raise Unreadable(f"it takes a value from a command: {script[at:].splitlines()[0][:60]}")
    if script.startswith(("$@", "$*"), at):
        return "", at + 2
    return _parameter(script, at, lookup, _refuse)


def _refuse(name: str) -> str:
    raise Unreadable(f"it reads ${name}, which is not set in the file")


def _parameter(text: str, at: int, lookup: Lookup, unset: Callable[[str], str]) -> tuple[str, int]:
    """The value of the `$...` at `at`, and where it ends."""
    if text.startswith("${", at):
        end = _closing_brace(text, at + 1)
        body, after = text[at + 2 : end], end + 1
    elif plain := _NAME.match(text, at + 1):
        body, after = plain[0], plain.end()
    else:
        return "$", at + 1
    found = _PARAMETER.fullmatch(body)
    if not found:
        raise Unreadable(f"${{{body}}} is not a variable with a default")
    name, colon, operator, word = found.groups()
    value = lookup(name)
    is_set = bool(value) if colon else value is not None
    if operator == "+":
        return interpolate(word, lookup, unset) if is_set else "", after
    if value is not None and is_set:
        return value, after
    if operator == "?":
        raise Unreadable(f"it needs the variable {name}" + f": {word}" * bool(word))
    return interpolate(word, lookup, unset) if operator else unset(name), after


def _closing_brace(text: str, opening: int) -> int:
    depth = 0
    for at in range(opening, len(text)):
        depth += {"{": 1, "}": -1}.get(text[at], 0)
        if depth == 0:
            return at
    raise Unreadable("a ${ is never closed")
