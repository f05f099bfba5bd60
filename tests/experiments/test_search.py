from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkctl.commands.search import fewest_failing, first_failing, steps_for

KEYS = "abcdefgh"


def search(culprits, suspects="", needs=(), width=1):
    """Each of `needs` is a key and another without which it can't be tried."""
    rounds = []

    def outcome(subset):
        if any(key in subset and needed not in subset for key, needed in needs):
            return None
        return {*culprits} <= {*subset}

    def fails(subsets):
        rounds.append(subsets)
        return [*map(outcome, subsets)]

    found = fewest_failing(KEYS, fails, [*suspects], width)
    tried = [subset for subsets in rounds for subset in subsets]
    assert len(tried) == len({*tried})
    assert all(len(each) <= width for each in rounds)
    return "".join(found), len(rounds)


@pytest.mark.parametrize(("size", "most_starts"), [(1, 6), (2, 12)])
def test_the_starts_that_any_culprits_among_eight_take(size, most_starts):
    for culprits in map("".join, combinations(KEYS, size)):
        for suspects in ("", culprits[0], culprits[-1]):
            found, tries = search(culprits, suspects)
            assert found == culprits
            assert tries + 2 <= most_starts  # with the whole playbook and the last restore


@pytest.mark.parametrize(
    ("culprits", "how", "expected"),
    [
        ("f", {"suspects": "f"}, ("f", 1)),
        ("f", {"suspects": "b"}, ("f", 5)),
        ("f", {"width": 3}, ("f", 3)),
        ("f", {"width": 7}, ("f", 2)),
    ],
)
def test_suspects_and_more_units_save_rounds(culprits, how, expected):
    assert search(culprits, **how) == expected


@pytest.mark.parametrize(
    ("culprits", "needs", "expected"),
    [("f", ["fb"], "bf"), ("b", ["dg"], "b"), ("b", ["bg"], "bg"), (KEYS, [], KEYS)],
)
def test_subsets_that_cannot_be_tried(culprits, needs, expected):
    assert search(culprits, needs=needs)[0] == expected


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.randoms(use_true_random=False), st.integers(1, 3))
def test_whatever_the_subsets_do_the_answer_fails_and_has_nothing_to_spare(chance, width):
    outcomes = {tuple(KEYS[:6]): True, (): False}

    def outcome(subset):
        return outcomes.setdefault(subset, chance.choice([True, False, None]))

    found = fewest_failing(KEYS[:6], lambda subsets: [*map(outcome, subsets)], width=width)
    assert outcomes[found]
    assert not any(outcomes[found[:n] + found[n + 1 :]] for n in range(len(found)))


@pytest.mark.parametrize("width", [1, 2, 3])
@pytest.mark.parametrize(
    ("versions", "expected"),
    [("x", [0]), ("xxxx", [0]), ("...x", [3]), ("..?.xx", [4]), ("..??xx", [2, 3, 4])],
)
def test_the_first_bad_version(versions, expected, width):
    meaning = {".": False, "x": True, "?": None}
    assert first_failing(versions, lambda some: [meaning[it] for it in some], width) == expected


@pytest.mark.parametrize("width", [1, 2, 4])
def test_the_announced_steps_are_the_most_that_are_taken(width):
    def steps(count, first_bad):
        rounds = []
        first_failing(
            range(count), lambda ns: rounds.append(ns) or [n >= first_bad for n in ns], width
        )
        return len(rounds)

    for count in range(1, 30):
        assert max(steps(count, bad) for bad in range(count)) == steps_for(count, width)
