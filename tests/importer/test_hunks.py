from hypothesis import assume, given, settings
from hypothesis import strategies as st

from sparkctl.importer.capture import FileChange
from sparkctl.importer.confirm import confirm_patterns
from sparkctl.patching import Variant
from sparkctl.patching.changes import changes_of
from sparkctl.patching.diff_writer import minimal_diff
from sparkctl.patching.fitting import fit

LINES = ["aa\n", "bb\n", "cc\n", "\n", "aa\r\n", "-- aa\n", "++ bb\n", "@@ \f\n", "\\ é\n", "aa"]
texts = st.lists(st.sampled_from(LINES), max_size=14).map("".join)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(texts, texts)
def test_a_minimal_diff_gives_the_new_bytes_however_repetitive_the_file(old, new):
    assume(old and old != new)
    diff = minimal_diff("a b.py", old, new)
    result = fit(changes_of(Variant(diff=diff.encode())), {"a b.py": old.encode()})
    assert not result.mismatches
    assert result.files == {"a b.py": new.encode()}


def test_context_grows_only_until_it_is_unique():
    old = "def first():\n    return 1\n\n\ndef second():\n    return 1\n"
    assert minimal_diff("x.py", old, old[:-2] + "2\n").splitlines()[3:] == [
        " def second():",
        "-    return 1",
        "+    return 2",
    ]


def test_an_added_function_starts_at_its_def():
    def function(name):
        return f"def {name}():\n    call(\n        '{name}',\n    )\n\n"

    old = "A = 1\n" + function("one") + function("three") + "B = 1\n"
    new = "A = 2\n" + function("one") + function("two") + function("three") + "B = 2\n"
    added = [row[1:] for row in minimal_diff("x.py", old, new).splitlines(True) if row[0] == "+"]
    assert "".join(added[2:-1]) == function("two")


def test_only_new_log_lines_that_a_server_prints_are_offered():
    old = b'logger.info("stock message")\n'
    new = old + (
        b'logger.debug("seldom shown")\n'
        b'print("ok")\n'
        b'print(f"engaged with {size} (a+b)", flush=True)\n'
        b'logger.warning_once("%d%% of the pool", share)\n'
    )
    benchmark = FileChange(
        "bench.py", None, b'if __name__ == "__main__":\n    print("many TFLOPS")\n'
    )
    assert confirm_patterns([FileChange("x.py", old, new), benchmark]) == [
        r"engaged with .* \(a\+b\)",
        "% of the pool",
    ]
