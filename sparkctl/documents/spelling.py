"""Guesses what a mistyped name was meant to be."""

import difflib
from collections.abc import Iterable


def suggestion(word: str, choices: Iterable[str]) -> str:
    """'Did you mean ...?', or nothing where no choice is close."""
    by_folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f"Did you mean {by_folded[close[0]]!r}?" if close else ""


def one_typo_apart(word: str, other: str) -> bool:
    """Whether one letter added, dropped or changed, or two swapped, makes the words equal."""
    pairs = enumerate(zip(word, other, strict=False))
    start = next((i for i, (a, b) in pairs if a != b), min(len(word), len(other)))
    left, right = word[start:], other[start:]
    swapped = left[1::-1] + left[2:]
    return left[1:] in (right, right[1:]) or right[1:] == left or swapped == right
