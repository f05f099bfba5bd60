"""Edits, whole files, variants and the four states."""

import pytest

from sparkctl.agent.hashing import digest
from sparkctl.patching import STOCK, PatchSet, compose
from tests.patching.builders import MemoryTree, composed, edit, patchset, states, variant

APPLYING = {
    "one": ("a\nb\n", [edit("a\n", "x\n")], b"x\nb\n"),
    "part of a line": ("f(a, b)\n", [edit("a, ", "")], b"f(b)\n"),
    "each on the last result": ("a\n", [edit("a", "b"), edit("b", "c")], b"c\n"),
    "made unique by the last": ("a1\na2\n", [edit("a1", "b1"), edit("a", "c")], b"b1\nc2\n"),
    "swap": ("a b", [edit("a", "?"), edit("b", "a"), edit("?", "b")], b"b a"),
    "insertion": ("a\n", [edit("a\n", "a\nb\n")], b"a\nb\n"),
    "shortening": ("a\nb\n", [edit("a\nb\n", "a\n")], b"a\n"),
    "to nothing": ("a\n", [edit("a\n", "")], b""),
    "replacement occurs elsewhere": ("a\nb\n", [edit("a\n", "b\n")], b"b\nb\n"),
    "no regex or template": ("a.*[b]\n", [edit(".*[b]", r"\1{x}%s")], rb"a\1{x}%s" + b"\n"),
    "accents": ("é\n", [edit("é", "ü")], "ü\n".encode()),
    "not UTF-8": (b"\xe9 a\xff\0", [edit("a", "b")], b"\xe9 b\xff\0"),
    "CRLF is kept": (b"a\r\nb\r\n", [edit("a", "x")], b"x\r\nb\r\n"),
    "CRLF when asked for": (b"a\r\nb\r\n", [edit("a\r\n", "")], b"b\r\n"),
    "BOM is kept": (b"\xef\xbb\xbfa\n", [edit("a", "b")], b"\xef\xbb\xbfb\n"),
    "no final newline": ("a\nb", [edit("b", "c")], b"a\nc"),
    "optional fits": ("a b", [edit("a", "x"), edit("b", "y", optional=True)], b"x y"),
    "optional is absent": ("a", [edit("a", "x"), edit("b", "y", optional=True)], b"x"),
    "optional is ambiguous": ("a b b", [edit("a", "x"), edit("b", "y", optional=True)], b"x b b"),
    "optional is there": ("a by", [edit("a", "x"), edit("b", "by", optional=True)], b"x by"),
    "optional file": ("a", [edit("a", "x"), edit("a", "x", "gone", optional=True)], b"x"),
}
NOT_APPLYING = {
    "no match": ("a\n", [edit("b", "c")], "conflict"),
    "two matches": ("a\na\n", [edit("a", "c")], "conflict"),
    "overlapping matches": ("aaa", [edit("aa", "c")], "conflict"),
    "other indentation": ("  a\n  b\n", [edit("a\nb\n", "c")], "conflict"),
    "other case": ("A", [edit("a", "c")], "conflict"),
    "other line ends": (b"a\r\nb\r\n", [edit("a\nb\n", "c")], "conflict"),
    "the last edit fails": ("a b", [edit("a", "x"), edit("c", "y")], "conflict"),
    "no file": (None, [edit("a", "b")], "conflict"),
    "only optional, none fits": ("a", [edit("b", "c", optional=True)], "conflict"),
    "edits cancel out": ("a", [edit("a", "b"), edit("b", "a")], "conflict"),
    "a deletion leaves no evidence": ("a\n", [edit("b\n", "")], "conflict"),
    "half applied": ("x b", [edit("a", "x"), edit("b", "y")], "conflict"),
    "half inserted": ("a1 b", [edit("a", "a1"), edit("b", "b1")], "conflict"),
    "result twice": ("x x", [edit("a", "x")], "conflict"),
    "result, and two finds outside it": ("x a a", [edit("a", "x")], "conflict"),
    "part of the result": ("x\n", [edit("a\n", "x\ny\n")], "conflict"),
    "result is there": ("x y", [edit("a", "x"), edit("b", "y")], "upstream"),
    "insertion is there": ("a\nb\n", [edit("a\n", "a\nb\n")], "upstream"),
    "rewritten insertion is there": ("a2", [edit("a", "a1"), edit("1", "2")], "upstream"),
    "chained result is there": ("c2", [edit("a", "b2"), edit("b", "c")], "upstream"),
    "there but for an absent option": (
        "x",
        [edit("a", "x"), edit("b", "y", optional=True)],
        "upstream",
    ),
}


@pytest.mark.parametrize(("before", "edits", "after"), APPLYING.values(), ids=APPLYING)
def test_edits_that_apply(before, edits, after):
    release = composed({"f.txt": before}, patchset(*edits))
    assert (states(release), release.files) == (["applies"], {"f.txt": after})


@pytest.mark.parametrize(("before", "edits", "state"), NOT_APPLYING.values(), ids=NOT_APPLYING)
def test_edits_that_change_nothing(before, edits, state):
    release = composed({"f.txt": before}, patchset(*edits))
    assert (states(release), release.files, release.id) == ([state], {}, STOCK)
    assert release.refused == (state == "conflict")


def test_a_skipped_optional_edit_is_reported():
    fix = patchset(edit("a", "x"), edit("b", "y", optional=True))
    assert composed({"f.txt": "a"}, fix).outcomes[0].detail == (
        "1 change in 1 file; left out optional edit 2: f.txt: 0 matches, expected 1"
    )


OLD = digest(b"old")
BINARY = bytes(range(256))


@pytest.mark.parametrize(
    ("before", "file", "state", "changed"),
    [
        (None, BINARY, "applies", {"k.bin": BINARY}),
        (None, b"", "applies", {"k.bin": b""}),
        ("new", "new", "upstream", {}),
        ("old", "new", "conflict", {}),
        ("", "new", "conflict", {}),
        ("old", ("new", OLD), "applies", {"k.bin": b"new"}),
        ("old", ("new", "0" * 64, f"sha256:{OLD.upper()}"), "applies", {"k.bin": b"new"}),
        (None, ("new", OLD), "conflict", {}),
        ("old", (None, OLD), "applies", {"k.bin": None}),
        ("other", (None, OLD), "conflict", {}),
        (None, (None, OLD), "conflict", {}),
    ],
)
def test_whole_files(before, file, state, changed):
    release = composed({"k.bin": before}, patchset(files={"k.bin": file}))
    assert (states(release), release.files) == ([state], changed)


def test_an_old_copy_is_not_laid_over_a_rebuilt_file():
    release = composed({"k.bin": "rebuilt"}, patchset(files={"k.bin": ("new", OLD)}))
    assert (states(release), release.files) == (["conflict"], {})
    assert OLD in release.outcomes[0].detail
    assert digest(b"rebuilt") in release.outcomes[0].detail


def test_edits_without_their_added_file_are_not_taken_for_upstream():
    fix = patchset(edit("a", "x"), files={"k.bin": "kernel"})
    assert states(composed({"f.txt": "x"}, fix)) == ["conflict"]
    assert states(composed({"f.txt": "x", "k.bin": "kernel"}, fix)) == ["upstream"]


def test_a_path_is_not_both_file_and_folder():
    release = composed({}, patchset(files={"k": "1"}), patchset(name="b", files={"k/x": "2"}))
    assert states(release) == ["applies", "conflict"]


VARIANTS = [
    variant(edit("a", "1"), edit("b", "2")),
    variant(edit("a", "3")),
    variant(edit("c", "4")),
]


@pytest.mark.parametrize(
    ("before", "state", "after", "said"),
    [
        ("a b c", "applies", b"1 2 c", "variant 1 of 3"),
        ("a c", "applies", b"3 c", "variant 2 of 3"),
        ("c", "applies", b"4", "variant 3 of 3"),
        ("3 c", "upstream", None, "there already"),
        ("a b 4", "applies", b"1 2 4", "variant 1 of 3"),
        ("b", "conflict", None, "the closest, variant 1 of 3"),
    ],
)
def test_the_first_variant_that_fits_whole_is_used(before, state, after, said):
    release = composed({"f.txt": before}, patchset(variants=VARIANTS))
    assert (states(release), release.files.get("f.txt")) == ([state], after)
    assert said in release.outcomes[0].detail


@pytest.mark.parametrize(
    ("files", "state"),
    [
        ({"f.txt": "a"}, "applies"),
        ({"f.txt": "a fixed"}, "upstream"),
        ({"f.txt": "moved", "g.txt": "mended"}, "upstream"),
        ({"f.txt": "a mended"}, "applies"),
    ],
)
def test_any_one_upstream_text_is_enough(files, state):
    markers = [{"file": "f.txt", "contains": "fixed"}, {"file": "g.txt", "contains": "mended"}]
    assert states(composed(files, patchset(edit("a", "b"), upstream=markers))) == [state]


def test_a_patch_that_upstream_absorbed_does_not_block_those_after_it():
    absorbed = patchset(edit("gone", "x"), upstream=[{"file": "f.txt", "contains": "fixed"}])
    release = composed({"f.txt": "fixed a"}, absorbed, patchset(edit("a", "b"), name="next"))
    assert (states(release), release.refused) == (["upstream", "applies"], False)
    assert release.files == {"f.txt": b"fixed b"}


@pytest.mark.parametrize(
    ("requires", "version", "inside"),
    [
        (">=0.23", "0.23.0", True),
        (">=0.23", "0.22.1", False),
        (">=0.23", "0.100.0", True),
        (">=0.23,<0.28", "0.28.0", False),
        ("==0.23.0", "0.23.0+aeon.sm121a.dflash", True),
        ("<=0.23.0", "0.23.0+aeon.sm121a.dflash", True),
        (">0.23.0", "0.23.0+aeon.sm121a.dflash", False),
        ("==0.23.0+aeon", "0.23.0+other", False),
        ("==0.23.0+aeon", "0.23.0+aeon", True),
        (">=0.24", "0.24.0rc1", True),
        (">=0.24", "0.24.0.dev12+g487ecf187", True),
        (">=0.24", "0.23.1rc1.dev7+g487ecf187.d20260101", False),
        ("<0.24", "0.24.0.dev12", False),
        (">=0.24.0rc2", "0.24.0rc1", False),
        ("==0.23.*", "0.23.1.post1", True),
        ("~=0.23.0", "0.24.0", False),
        ("!=0.23.0", "0.23.0+cu130", False),
        (">=0.23", "0.1.dev20051+g487ecf187", True),
        ("<0.1", "0.1.dev20051+g487ecf187", True),
        (">=0.23", "0.0.0", True),
        (">=0.23", "0.1.7", False),
        (">=0.23", "dev", True),
        (">=0.23", None, True),
    ],
)
def test_requires(requires, version, inside):
    fix = patchset(edit("a", "b"), requires=requires)
    release = compose([fix], MemoryTree({"f.txt": "a"}, vllm_version=version))
    assert states(release) == ["applies" if inside else "not-applicable"]
    assert (bool(release.files), release.refused) == (inside, False)


def test_later_patch_sets_see_the_results_of_earlier_ones():
    first, second = patchset(edit("a", "b")), patchset(edit("b", "c"), name="second")
    assert composed({"f.txt": "a"}, first, second).files == {"f.txt": b"c"}
    assert states(composed({"f.txt": "a"}, second, first)) == ["conflict", "applies"]


def test_one_fix_under_two_names_goes_in_once():
    twins = (patchset(edit("a", "ab"), name=name) for name in ("one", "two"))
    release = composed({"f.txt": "a"}, *twins)
    assert release.files == {"f.txt": b"ab"}
    assert release.outcomes[1].detail == "its result is there already, from one"


def test_the_id_is_a_hash_of_content():
    def id_of(*edits, **options):
        return composed({"f.txt": "a b"}, patchset(*edits, **options)).id

    assert id_of(edit("a", "x")) == id_of(edit("a b", "x b"), name="other")
    assert id_of(edit("a", "x")) != id_of(edit("a", "y"))


def test_all_files_are_read_in_one_batch():
    tree = MemoryTree({"f.txt": "a", "g.txt": "a"})
    compose([patchset(edit("a", "b")), patchset(edit("a", "b", "g.txt"), name="other")], tree)
    assert tree.reads == [["f.txt", "g.txt"]]


def test_a_patch_set_survives_being_stored_as_json():
    fix = patchset(edit("é", "b"), diff=b"\xff", files={"k": BINARY, "gone": (None, OLD)})
    assert PatchSet.model_validate_json(fix.model_dump_json()) == fix


@pytest.mark.parametrize(
    ("env", "due"),
    [
        ({}, ["always", "on"]),
        ({"SIZE": "8"}, ["always", "sized", "on"]),
        ({"SIZE": "", "ON": "0"}, ["always"]),
        ({"ON": "1"}, ["always", "on"]),
    ],
)
def test_confirmations_follow_the_env(env, due):
    sized, on = (
        {"pattern": "sized", "when_env": "SIZE"},
        {"pattern": "on", "unless_env": {"ON": "0"}},
    )
    assert patchset(edit("a", "b"), confirm=["always", sized, on]).confirm_patterns(env) == due
