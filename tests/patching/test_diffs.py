"""Diffs as git and GNU diff really write them, and as people then mangle them."""

import shutil
import subprocess

import pytest

from sparkctl.patching import BadDiff, unified_diff
from tests.patching.builders import as_bytes, composed, patchset, result, states, write_tree
from tests.support.needs import need

LINES = "".join(f"line {n}\n" for n in range(30))
BEFORE = {
    "vllm/changed.txt": LINES,
    "vllm/gone.txt": "gone\n",
    "vllm/from.txt": LINES.upper(),
    "vllm/no newline.txt": "a\nb",
    "vllm/crlf.txt": "a\r\nb\r\n",
    "vllm/dashes.txt": "-- a\n\n\f\n",
    "vllm/é.txt": b"\xe9\n",
}
AFTER = {
    "vllm/changed.txt": LINES.replace("line 2\n", "").replace("line 25\n", "new\nlines\n"),
    "vllm/deep/new.txt": "new\n",
    "vllm/to.txt": LINES.upper() + "moved\n",
    "vllm/no newline.txt": "a\nb\nc",
    "vllm/crlf.txt": "a\r\nc\r\n",
    "vllm/dashes.txt": "++ b\n\n\f\n",
    "vllm/é.txt": b"\xe8\n",
}
GIT = "git -c user.name=n -c user.email=n@example.org"
COMMITS = f"cp -R old w; cd w; git init -q; git add .; {GIT} commit -qm 1; rm -r vllm; "
COMMITS += f"cp -R ../new/vllm .; git add -A; {GIT} commit -qm 'Fix it' -m '- a point'; "
MAKERS = {
    "git": COMMITS + "git diff HEAD~",
    "git without renames": COMMITS + "git diff --no-renames HEAD~",
    "git without prefixes": COMMITS + "git diff --no-prefix HEAD~",
    "git's mnemonic prefixes": COMMITS + "git -c diff.mnemonicPrefix diff HEAD~",
    "git's mail": COMMITS + "git format-patch -1 --stdout",
    "two folders": "diff -ruN old new",
    "two packages": "mv old/vllm vllm.orig; mv new/vllm .; diff -ruN vllm.orig vllm",
}
HEADER = "--- a/f.txt\n+++ b/f.txt\n"


def shell(command, folder):
    need(shutil.which("git") and shutil.which("diff"), "git and diff are not installed")
    isolated = f"export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1; {command}"
    done = subprocess.run(["sh", "-c", isolated], cwd=folder, capture_output=True)
    assert not done.stderr
    return done.stdout


@pytest.mark.parametrize("command", MAKERS.values(), ids=MAKERS)
def test_real_diffs_give_the_tree_that_they_were_made_from(command, tmp_path):
    write_tree(tmp_path / "old", BEFORE)
    write_tree(tmp_path / "new", AFTER)
    fix = patchset(diff=shell(command, tmp_path))
    assert result(BEFORE, composed(BEFORE, fix)) == {p: as_bytes(c) for p, c in AFTER.items()}
    assert states(composed(AFTER, fix)) == ["upstream"]


@pytest.mark.parametrize(
    "command",
    ["diff -ru a b", "diff -ruN a b", "git diff --no-index --no-prefix --binary a b"],
)
def test_bytecode_in_the_compared_folders_is_passed_over(command, tmp_path):
    cache = "vllm/__pycache__"
    write_tree(tmp_path / "a", {"vllm/f.txt": "a\n", f"{cache}/f.pyc": b"\0a"})
    write_tree(
        tmp_path / "b", {"vllm/f.txt": "b\n", f"{cache}/f.pyc": b"\0b", f"{cache}/g.pyc": b"\0"}
    )
    fix = patchset(diff=shell(command, tmp_path))
    assert composed({"vllm/f.txt": "a\n"}, fix).files == {"vllm/f.txt": b"b\n"}


def test_git_applies_the_diffs_that_sparkctl_writes(tmp_path):
    before, after = ({p: as_bytes(c) for p, c in tree.items()} for tree in (BEFORE, AFTER))
    diff = unified_diff(before, after).encode(errors="surrogateescape")
    write_tree(tmp_path, {**before, "fix.diff": diff})
    shell("git init -q; git apply --whitespace=nowarn fix.diff", tmp_path)
    files = (path for path in (tmp_path / "vllm").rglob("*") if path.is_file())
    assert {str(path.relative_to(tmp_path)): path.read_bytes() for path in files} == after


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("vllm/f.txt", "vllm/f.txt"),
        ("./vllm/f.txt", "./vllm/f.txt"),
        ("vllm/f.txt.orig", "vllm/f.txt"),
        ("vllm/f.txt", "vllm/f.txt.new"),
        ("a/vllm/f.txt.orig", "b/vllm/f.txt"),
        ("/tmp/copy.txt", "vllm/f.txt"),
        ("vllm/f.txt\t2026-01-01 10:00:00", "vllm/f.txt\t2026-01-02 10:00:00"),
        ("vllm/f.txt    2026-01-01 10:00:00", "vllm/f.txt    2026-01-02 10:00:00"),
        ("vllm/f.txt (original)", "vllm/f.txt (patched)"),
        ("a/vllm/f.txt  ", "b/vllm/f.txt  "),
        ("vllm.orig/vllm/f.txt", "vllm/vllm/f.txt"),
        ("vllm/f.txt", "vllm-patched/f.txt"),
    ],
)
def test_two_names_in_a_plain_diff_are_one_file(old, new):
    fix = patchset(diff=f"--- {old}\n+++ {new}\n@@ -1 +1 @@\n-a\n+b\n")
    assert composed({"vllm/f.txt": "a\n"}, fix).files == {"vllm/f.txt": b"b\n"}


@pytest.mark.parametrize(
    ("diff", "files"),
    [
        (
            "--- old/vllm/n\t1970-01-01 00:00:00\n+++ new/vllm/n\t2026-01-01\n@@ -0,0 +1 @@\n+n\n",
            {"vllm/n": b"n\n"},
        ),
        ("diff --git i/vllm/n w/vllm/n\nnew file mode 100644\n", {"vllm/n": b""}),
        ("diff --git a/f.txt b/g.txt\ncopy from f.txt\ncopy to g.txt\n", {"g.txt": b"a\n"}),
    ],
)
def test_diffs_that_only_add(diff, files):
    assert composed({"f.txt": "a\n"}, patchset(diff=diff)).files == files


@pytest.mark.parametrize(
    ("before", "hunk", "after"),
    [
        ("x\n" * 50 + "a\nb\n", "@@ -1,2 +1,2 @@\n a\n-b\n+c\n", "x\n" * 50 + "a\nc\n"),
        ("a\nb\n", "@@ -900,2 +900,2 @@ def f():\n a\n-b\n+c\n", "a\nc\n"),
        ("a\n\nb\n", "@@ -1,3 +1,3 @@\n a\n\n-b\n+c\n", "a\n\nc\n"),
        ("a\n", "@@ -1 +1 @@\n-a\n+b", "b\n"),
        ("ba\na\n", "@@ -2 +2 @@\n-a\n+c\n", "ba\nc\n"),
        ("a", "@@ -1 +1 @@\n-a\n\\ No newline at end of file\n+a\n", "a\n"),
        ("a \n", "@@ -1 +1 @@\n-a \n+b \n", "b \n"),
        ("", "@@ -0,0 +1 @@\n+a\n", "a\n"),
        ("A\nb\n", "@@ -1,2 +1,2 @@\n a\n-b\n+c\n", None),
        ("a \nb\n", "@@ -1,2 +1,2 @@\n a\n-b\n+c\n", None),
        ("a\nb\na\nb\n", "@@ -1,2 +1,2 @@\n a\n-b\n+c\n", None),
        ("xa\n", "@@ -1 +1 @@\n-a\n+b\n", None),
        ("a\nz\n", "@@ -1 +1 @@\n-a\n+b\n\\ No newline at end of file\n", None),
        ("a\n", "@@ -1,0 +2 @@\n+b\n", None),
    ],
)
def test_a_hunk_needs_its_exact_context_once_at_any_offset(before, hunk, after):
    release = composed({"f.txt": before}, patchset(diff=HEADER + hunk))
    assert states(release) == ["conflict" if after is None else "applies"]
    assert release.files.get("f.txt") == as_bytes(after)


@pytest.mark.parametrize(
    ("diff", "said"),
    [
        ("--- /dev/null\n+++ b/f.txt\n@@ -0,0 +1 @@\n+n\n", "exists already"),
        ("--- a/f.txt\n+++ /dev/null\n@@ -1 +0,0 @@\n-other\n", "not the file"),
        ("diff --git a/x b/y\nrename from x\nrename to y\n", "its source x does not exist"),
        (HEADER + "@@ -1 +1 @@\n-a\n+b\n@@ -5 +5 @@\n-q\n+r\n", "fix: hunk 2: f.txt: 0 matches"),
    ],
)
def test_a_diff_that_does_not_fit_changes_nothing(diff, said):
    release = composed({"f.txt": "a\n"}, patchset(diff=diff))
    assert (states(release), release.files) == (["conflict"], {})
    assert said in release.outcomes[0].detail


@pytest.mark.parametrize(
    ("diff", "said"),
    [
        ("just words\n", "no unified diff"),
        ("1c1\n< a\n---\n> b\n", "no unified diff"),
        (HEADER, "expected a file's hunk"),
        ("@@ -1 +1 @@\n-a\n+b\n", "line 1: this hunk follows no"),
        (HEADER + "@@ -1,3 +1,3 @@\n-a\n+b\n", "does not have that many lines"),
        (HEADER + "@@ -1 +1 @@\n-a\n+b\n+c\n", "line 6: .* more lines than it says"),
        (HEADER + "@@ -1 +1 @@\n-a\n+b\n\n+c\n", "more lines than it says"),
        (HEADER + "@@ -1 +1 @@\n-a\n+b\n@@ broken @@\n-c\n+d\n", "line 6: expected a hunk"),
        ("diff --git a/f b/f\nindex 1..2\nGIT binary patch\n", "binary"),
        ("Binary files a/f and b/f differ\n", "binary"),
        ("diff --git a/f b/f\nnew file mode 120000\n", "links"),
        ("diff --git a/f b/f\nold mode 100644\nnew mode 100755\n", "mode alone"),
        ("--- /dev/null\n+++ b/../f\n@@ -0,0 +1 @@\n+a\n", "leaves site-packages"),
        ("--- /srv/f\n+++ /srv/f\n@@ -1 +1 @@\n-a\n+b\n", "leaves site-packages"),
        ((HEADER + "@@ -1 +1 @@\n-a\n+b\n").replace("\n", "  \n"), "every line ends in blanks"),
        ("  --- a/f\n  +++ b/f\n  @@ -1 +1 @@\n  -a\n  +b\n", "indented"),
        ("\x1b[1m--- a/f\n\x1b[1m+++ b/f\n\x1b[36m@@ -1 +1 @@\n", "colour codes"),
        ("*** f\n--- f\n***************\n*** 1 ****\n! a\n--- 1 ----\n! b\n", "context diff"),
        (HEADER + "@@ -1 +1 @@\n-a\n+b\nOnly in b/vllm: new.py\n", "line 6: .* `diff -ruN`"),
        ("--- /dev/null\n+++ b/usr/lib/dist-packages/n\n@@ -0,0 +1 @@\n+a\n", "starts above"),
        ("--- \n+++ \n@@ -1 +1 @@\n-a\n+b\n", "not a file's path"),
    ],
)
def test_a_damaged_diff_is_never_applied_in_part(diff, said):
    with pytest.raises(BadDiff, match=said):
        composed({}, patchset(diff=diff))
