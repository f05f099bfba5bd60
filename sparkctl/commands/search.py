"""The searches of `bisect`. They know nothing of servers, and ask a function what fails."""

from collections.abc import Callable, Collection, Sequence
from math import ceil, log
from typing import TypeVar

T = TypeVar("T")
Subset = tuple[str, ...]
Fails = Callable[[Sequence[T]], Sequence[bool | None]]
"""Tries several side by side. None is for one that can't be tried, or fails in another way."""


def fewest_failing(
    keys: Sequence[str], fails: Fails[Subset], suspects: Collection[str] = (), width: int = 1
) -> Subset:
    """Some of `keys` that fail, and don't without any one of them. All of `keys` must fail.

    The shortest run of keys from the start that fails ends in a culprit. If the culprits so far
    don't fail alone, the next is found among the keys before it. Such runs keep a change together
    with the earlier ones that it builds on, so few of them can't be tried.
    """
    known: dict[Subset, bool | None] = {tuple(keys): True, (): False}

    def ask(chosen: Sequence[Collection[str]]) -> list[bool]:
        subsets = [tuple(key for key in keys if key in some) for some in chosen]
        if new := [each for each in dict.fromkeys(subsets) if each not in known]:
            known.update(zip(new, fails(new), strict=True))
        return [bool(known[each]) for each in subsets]

    rest = [key for key in keys if key in suspects] if ask([suspects])[0] else list(keys)
    found: list[str] = []
    while not ask([found])[0]:
        runs = [[*found, *rest[: length + 1]] for length in range(len(rest))]
        last = first_failing(runs, ask, width)[-1]
        found, rest = [*found, rest[last]], rest[:last]
    # A key may have been taken only because the others could not be tried without it.
    while spare := next((key for key in found if ask([{*found} - {key}])[0]), None):
        found.remove(spare)
    return tuple(key for key in keys if key in found)


def first_failing(items: Sequence[T], fails: Fails[T], width: int = 1) -> list[int]:
    """The last item must fail. Returns where the failures begin.

    That is several positions if the items just before the first known failure can't be tried.
    """
    good, bad, skipped = -1, len(items) - 1, set[int]()
    while open_ := [n for n in range(good + 1, bad) if n not in skipped]:
        count = min(width, len(open_))
        spread = [open_[(len(open_) + 1) * (n + 1) // (count + 1) - 1] for n in range(count)]
        for position, failed in zip(spread, fails([items[n] for n in spread]), strict=True):
            if failed:
                bad = position
                break
            if failed is None:
                skipped.add(position)
            else:
                good = position
    return [*range(good + 1, bad + 1)]


def steps_for(count: int, width: int = 1) -> int:
    """How many rounds of tries `first_failing` needs, if every item can be tried."""
    return ceil(round(log(count, width + 1), 9))
