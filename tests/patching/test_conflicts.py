"""What a conflict says."""

from textwrap import dedent

import pytest

from tests.patching.builders import composed, edit, patchset, states

SOURCE = """\
import math

def blocks(tokens, size):
    if tokens == 0:
        return 0
    return math.ceil(tokens / size)

def pages(blocks):
    return 0
"""


def detail(content, *edits):
    (outcome,) = composed({"f.txt": content}, patchset(*edits)).outcomes
    assert outcome.state == "conflict"
    return outcome.detail


def test_it_reads_like_a_compiler_error():
    stale = "def blocks(tokens, size):\n    if not tokens:\n        return 0\n"
    assert detail(SOURCE, edit("import math", "import os"), edit(stale, "")) == dedent("""\
        fix: edit 2: f.txt: 0 matches, expected 1
          the nearest text is at line 3 (- expected, + found):
                3 | def blocks(tokens, size):
          -       |     if not tokens:
          +     4 |     if tokens == 0:
                5 |         return 0""")


@pytest.mark.parametrize(
    ("content", "find", "said"),
    [
        (SOURCE, "return 0", "2 matches, expected 1 (lines 5, 9)"),
        ("a\n" * 100, "a", "100 matches, expected 1 (lines 1, 2, 3, 4, 5, 6, 7, 8, ...)"),
        (SOURCE, "math.ceil(tokens // size)", "+     6 |     return math.ceil(tokens / size)"),
        (SOURCE, "import math  \n", "-       | import math··"),
        (SOURCE, "\tif tokens == 0:\n", "-       | →if tokens == 0:"),
        (SOURCE.replace("\n", "\r\n"), "import math\n", "+     1 | import math\\r"),
        (SOURCE.replace("\n", "\r\n"), "import math\n", "CRLF"),
        (SOURCE, "QQQ_XYZ", "nothing in the file resembles"),
        (SOURCE, "\n\n\n", "nothing in the file resembles"),
        ("", "a", "0 matches"),
        (b"\xff\0\xfe", "a", "0 matches"),
        (None, "a", "there is no such file"),
    ],
)
def test_the_cause_is_shown(content, find, said):
    assert said in detail(content, edit(find, "~"))


def test_a_partly_patched_file_is_called_so():
    assert "line 1 already: the file is partly patched" in detail(
        "a1\nb\n", edit("a", "a1"), edit("b", "b1")
    )


def test_every_misfit_is_counted():
    text = detail("x", *(edit(f"absent {n}", "~") for n in range(7)))
    assert text.count("0 matches") == 5
    assert text.endswith("fix: 2 more changes won't fit")


def test_a_long_edit_is_shown_around_its_first_difference():
    lines = [f"line number {n}\n" for n in range(500)]
    text = detail("".join(lines), edit("".join([*lines[100:300], "new\n", *lines[301:400]]), ""))
    assert "+   301 | line number 300" in text
    assert len(text.splitlines()) < 30


def test_a_file_of_one_huge_line_gives_a_short_report():
    assert len(detail("ab" * 500_000, edit("ab" * 50_000 + "c", ""))) < 1000


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (patchset(edit("a", "x")), patchset(edit("a", "y"), name="late")),
        (patchset(edit("a b", "x")), patchset(edit("b c", "y"), name="late")),
        (patchset(edit("c", "c a")), patchset(edit("a", "y"), name="late")),
        (patchset(files={"k": "1"}), patchset(files={"k": "2"}, name="late")),
    ],
    ids=["same text", "overlap", "made ambiguous", "same new file"],
)
def test_both_sides_of_a_collision_are_named(first, second):
    bystander = patchset(edit("z", "Z"), name="bystander")
    release = composed({"f.txt": "a b c z"}, first, bystander, second)
    assert states(release) == ["applies", "applies", "conflict"]
    assert "late collides with fix" in release.outcomes[2].detail
    assert "bystander" not in release.outcomes[2].detail


def test_a_patch_set_that_never_fitted_blames_no_other():
    release = composed({"f.txt": "a"}, patchset(edit("a", "x")), patchset(edit("q", "r"), name="b"))
    assert "collides" not in release.outcomes[1].detail
