"""What holds for any files and any patch sets."""

from contextlib import suppress

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from sparkctl.patching import BadDiff, unified_diff
from tests.patching.builders import composed, edit, patchset, result, seeded, states

# Few letters, so that texts often repeat, overlap and hold one another.
texts = st.text("abc\n", max_size=12)
edits = st.tuples(st.text("abc\n", min_size=1, max_size=2), st.text("abcxy\n", max_size=3)).filter(
    lambda pair: pair[0] != pair[1]
)
edit_lists = st.lists(edits, min_size=1, max_size=3)
LINES = [
    b"a\n",
    b"b\n",
    b"\n",
    b"a\r\n",
    b"-- a\n",
    b"++ b\n",
    b"@@ x\n",
    b"\\ c\n",
    b"\xff",
    b"\f",
]
contents = st.lists(st.sampled_from(LINES), max_size=14).map(b"".join)
trees = st.dictionaries(st.sampled_from(["p/x", "p/a b", 'p/"é"', "a/b/y"]), contents)


def from_pairs(pairs, name="fix"):
    return patchset(*(edit(*pair) for pair in pairs), name=name)


def by_hand(text, pairs):
    for find, replace in pairs:
        if sum(text.startswith(find, at) for at in range(len(text))) != 1:
            return None
        text = text.replace(find, replace)
    return text


@settings(seeded, max_examples=200)
@given(texts, edit_lists)
def test_a_patch_set_goes_in_whole_or_not_at_all(text, pairs):
    release = composed({"f.txt": text}, from_pairs(pairs))
    if states(release) == ["applies"]:
        assert release.files == {"f.txt": by_hand(text, pairs).encode()}
        assert release.pristine == {"f.txt": text.encode()}
    else:
        assert release.files == {}
        looks_patched = any(replace and replace in text for _, replace in pairs)
        assert by_hand(text, pairs) in (None, text) or looks_patched


@seeded
@given(texts, st.lists(edit_lists, min_size=2, max_size=3))
def test_patch_sets_that_are_left_out_leave_no_trace(text, lists):
    patchsets = [from_pairs(pairs, f"fix{n}") for n, pairs in enumerate(lists)]
    release = composed({"f.txt": text}, *patchsets)
    kept = [p for p, state in zip(patchsets, states(release), strict=True) if state == "applies"]
    again = composed({"f.txt": text}, *kept)
    assert (again.files, again.id) == (release.files, release.id)


@seeded
@given(texts, texts, st.sampled_from(["<new>", "<old><new>", "<new><old>"]))
def test_nothing_is_applied_twice(head, tail, replace):
    files, fix = {"f.txt": f"{head}<old>{tail}"}, patchset(edit("<old>", replace))
    assert states(composed(result(files, composed(files, fix)), fix)) == ["upstream"]


@settings(seeded, max_examples=150)
@given(trees, trees)
def test_a_written_diff_reads_back_to_the_same_tree(before, after):
    assume(before != after)
    fix = patchset(diff=unified_diff(before, after).encode(errors="surrogateescape"))
    assert result(before, composed(before, fix)) == after


DIFF_LINES = [
    *("diff --git a/f b/f", "new file mode 100644", "deleted file mode 100644", "rename from f"),
    *("rename to g", "--- a/f\n+++ b/f", "--- /dev/null\n+++ b/g", '--- "a\\"\n+++ /dev/null'),
    *(
        "@@ -1 +1 @@",
        "@@ -0,0 +1 @@",
        "@@ -1 +0,0 @@",
        "@@ -0,0 +0,0 @@",
        "-a",
        "+b",
        " a",
        "",
        "\\",
    ),
]


@settings(seeded, max_examples=200)
@given(st.lists(st.sampled_from(DIFF_LINES), min_size=1, max_size=7).map("\n".join))
def test_any_text_is_a_diff_or_a_clear_error(diff):
    with suppress(BadDiff):
        release = composed({"f": "a\n"}, patchset(diff=diff))
        assert bool(release.files) == (states(release) == ["applies"])
