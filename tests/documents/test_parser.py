import contextlib
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkctl.documents import parse_yaml
from sparkctl.errors import BadInput

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("aé 1:no", max_size=4), inner)
    ),
    max_leaves=8,
)
SEEDED = settings(derandomize=True, deadline=None, max_examples=60, database=None)


@SEEDED
@given(VALUES)
def test_yaml_and_json_give_back_what_was_dumped(value):
    assert parse_yaml(yaml.safe_dump(value), "f") == value
    assert parse_yaml(json.dumps([value], indent="\t"), "f") == [value]


@settings(SEEDED, max_examples=200)
@given(
    st.lists(st.sampled_from([*"[]{},'\"\n\t\x07?|", "a: ", "- ", "&x ", "*x", "<<: ", "!!int "]))
)
def test_no_text_raises_anything_but_bad_input(pieces):
    with contextlib.suppress(BadInput):
        json.dumps(parse_yaml("".join(pieces), "f"))


def test_anchors_and_merges_mean_what_they_do_in_pyyaml():
    text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}\nd: *b\n"
    assert parse_yaml(text, "f") == yaml.safe_load(text)


def test_scalars_mean_what_they_do_in_ansible():
    assert parse_yaml("[y, n, no, on, 010, 1e3, 1:30]", "f") == [
        "y",
        "n",
        False,
        True,
        8,
        "1e3",
        90,
    ]
    assert parse_yaml("[1e3]", "f") == [1000.0], "that is JSON"


def test_a_key_may_be_repeated_with_the_same_value():
    assert parse_yaml("a: x\nb: 1\na: 'x'\n", "f") == {"a": "x", "b": 1}


def test_keys_and_dates_stay_as_written():
    assert parse_yaml("no: 2026-01-02\n010: a\n1.10: b\n7: c\n---\n", "f") == {
        "no": "2026-01-02",
        "010": "a",
        "1.10": "b",
        7: "c",
    }


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99))

MISTAKES = {
    "duplicate": ("a: 1\nb: 2\na: 3\n", 3, "duplicate key 'a'\nIt is also on line 1"),
    "duplicate in JSON": ('{"a": 1,\n"a": 2}', 2, "duplicate key"),
    "tab": ("a:\n\tb: 1\n", 2, "Indent with spaces"),
    "tab after spaces": ("a:\n  b: 1\n  \tc: 1\n", 3, "Indent with spaces"),
    "no-break spaces": ("a:\n\u00a0\u00a0b: 1\n", 2, "no-break spaces"),
    "no-break space after a key": ("a:\n  b:\u00a0x\n  c: 1\n", 2, "no-break space follows"),
    "no-break space after a later key": ("a: 1\nb:\u00a0x\nc: 1\n", 2, "no-break space follows"),
    "copied with its fence": ("```yaml\na: 1\n```\n", 1, "Remove the ``` lines"),
    "comment in JSON": ('// note\n{"a": 1,\n"b": 2}', 1, "Remove the comment"),
    "bare template": ("a: 1\nb: {{ x }}\n", 2, "needs quotes"),
    "bare template and more": ("a: 1\nb: {{ x }}/y\n", 2, "needs quotes"),
    "colon in text": ("a: 1\nb: fix: the cache\n", 2, "holds ': ' needs quotes"),
    "backslash": ('a: 1\nb: "size \\d+"\n', 2, "single quotes"),
    "glob": ("a: 1\nhosts: *lab\n", 2, "needs quotes"),
    "exclusion": ("a: 1\nhosts: !prod\n", 2, "needs quotes"),
    "no space": ("a: 1\nb:2\nc: 3\n", 2, "space after the colon"),
    "open quote": ("a: 1\nb: 'x\nc: 3\n", 2, "quote"),
    "open bracket": ("a: 1\nb: [x\nc: 3\n", 2, "bracket"),
    "indentation": ("a:\n    b: 1\n  c: 2\n", 3, "indentation"),
    "conflict": ("a: 1\n<<<<<<< HEAD\nb: 2\n", 2, "merge conflict"),
    "control code": ("a: 1\nb: \x1b[0m\n", 2, "U+001B"),
    "two documents": ("a: 1\n---\nb: 2\n", 3, "second document"),
    "Python object": ("a: !!python/object/apply:os.getcwd []\n", 1, "unknown tag"),
    "endless number": ("a: " + "9" * 5000, 1, "not a valid int"),
    "self-reference": ("a: &a [*a]\n", 1, "no complete anchor"),
    "deep": ("[" * 100_000, 1, "limit of 64 levels"),
    "deep by aliases": (TOWER, 64, "limit of 64 levels"),
    "alias bomb": (BOMB, 17, "limit of 500,000 values"),
}


@pytest.mark.parametrize(("text", "line", "words"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_reported_with_its_line_and_a_fix(text, line, words):
    with pytest.raises(BadInput) as caught:
        parse_yaml(text, "f.yml")
    assert str(caught.value).startswith(f"f.yml:{line}: ")
    assert words in str(caught.value)


def test_a_syntax_error_does_not_quote_the_line():
    with pytest.raises(BadInput) as caught:
        parse_yaml("password: hunter2: x\n", "f")
    assert "hunter2" not in str(caught.value)
