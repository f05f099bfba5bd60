import json
import shlex
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkctl.adopt import shell

VARIABLES = {"ONE": "a b", "NONE": "", "STAR": "it's"}


@pytest.mark.parametrize(
    "line",
    [
        """a 'b c' "d e" f\\ g""",
        """--config '{"a": {"b": "$ONE"}}' "{\\"k\\": \\"$ONE\\"}" """,
        "a \\\n  b # comment",
        "a#b '' \"\" $NONE",
        """$ONE "$ONE" x${ONE}y $STAR""",
        """${NONE:-x} ${NONE-x} ${ONE:+y} "${MISSING:-${ONE}}" ${MISSING+z}""",
        r'"a\b" "\$ONE" 5$ x 2>/dev/null',
    ],
)
def test_words_are_those_that_a_real_shell_passes(line):
    printer = shlex.join([sys.executable, "-c", "import json,sys; print(json.dumps(sys.argv[1:]))"])
    printed = subprocess.check_output(["/bin/sh", "-c", f"{printer} {line}"], env=VARIABLES)
    assert list(shell.commands(f"p {line}", VARIABLES.get)) == [["p", *json.loads(printed)]]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.text(), min_size=1))
def test_quoted_words_come_back(words):
    assert list(shell.commands(shlex.join(words), VARIABLES.get)) == [words]


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.text("a$(){}'\"\\<>&|;#\n :-=2"))
def test_any_text_is_read_or_refused(text):
    try:
        assert all(shell.commands(text, VARIABLES.get))
    except shell.Unreadable as error:
        assert str(error)  # noqa: PT017


def test_commands_are_told_apart():
    found = shell.commands("a 1 && b > log 2>&1; c | d\ne &", VARIABLES.get)
    assert list(found) == [["a", "1"], ["b"], ["c"], ["d"], ["e"]]
