import codecs
import textwrap

import pytest

from sparkctl.patching import load_patchset
from tests.importer.bench import BIGGER_BLOCK, CACHE, DIST, SAMPLER, STOCK, block_diff, write_tree


def git_file(path, body):
    return f"diff --git a/{path} b/{path}\n{body}"


def git_edit(path):
    return git_file(path, f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-a\n+b\n")


def commit(subject, *files):
    head = f"From {'0' * 40} Mon Sep 17 00:00:00 2001\nFrom: A <a@example.org>\n"
    return (
        f"{head}Subject: {subject}\n\nThe reason.\n---\n x | 2 +-\n\n{''.join(files)}-- \n2.4\n\n"
    )


def saved(bench, content, name="fix.diff"):
    return write_tree(bench.sources, {name: content}) / name


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (f"a/{CACHE}", f"b/{CACHE}"),
        (CACHE, CACHE),
        (f"./{CACHE}.orig\t2026-01-01 10:00:00", f"./{CACHE}\t2026-01-02 10:00:00"),
        (f"{DIST}/{CACHE}", f"{DIST}/{CACHE}"),
        (f"a{DIST}/{CACHE}", f"b{DIST}/{CACHE}"),
        (f"stock/src/{CACHE}", f"mine/src/{CACHE}"),
        (f"/home/me/checkout/{CACHE}", f"/home/me/checkout/{CACHE}"),
        ("a/v1/cache.py", "b/v1/cache.py"),
        ("cache.py", "cache.py"),
        (f"{DIST}/{CACHE}", "/tmp/edited.py"),
    ],
)
def test_the_strip_level_is_worked_out(bench, old, new):
    assert bench.imported(saved(bench, block_diff(old, new))) == BIGGER_BLOCK


@pytest.mark.parametrize(
    "content",
    [
        block_diff().replace("\n", "\r\n").encode(),
        codecs.BOM_UTF8 + block_diff().encode(),
        block_diff().encode("utf-16"),
        block_diff().replace("\n \n", "\n\n").encode(),
    ],
    ids=["crlf", "bom", "utf-16", "stripped"],
)
@pytest.mark.parametrize("name", ["fix.patch", "1234.txt"])
def test_a_diff_as_editors_save_it(bench, content, name):
    assert bench.imported(saved(bench, content, name)) == BIGGER_BLOCK


def test_a_bare_name_that_fits_twice_is_not_guessed(bench):
    write_tree(bench.root, {"vllm/v0/cache.py": STOCK[CACHE]})
    diff = saved(bench, block_diff("cache.py", "cache.py"))
    assert "vllm/v0, vllm/v1" in bench.refused(diff)
    assert bench.imported(diff, "--directory", "vllm/v1") == BIGGER_BLOCK


def test_a_pull_request_of_several_commits(bench):
    added = "new file mode 100644\n--- /dev/null\n+++ b/vllm/new.py\n@@ -0,0 +1 @@\n+A = 1\n"
    first = commit(
        "[PATCH 1/2] Use larger\n blocks",
        git_file("docs/chart.png", "Binary files a/docs/chart.png and b/docs/chart.png differ\n"),
        *map(git_edit, ["tests/test_cache.py", "csrc/cache.cu", "README.md", ".buildkite/a.yaml"]),
        git_file(CACHE, block_diff().replace("32", "24")),
        git_file("vllm/new.py", added),
    )
    renamed = f"diff --git a/{SAMPLER} b/vllm/s.py\nrename from {SAMPLER}\nrename to vllm/s.py\n"
    second = commit("[PATCH 2/2] More", git_file(CACHE, block_diff(was=24)), renamed)
    assert bench.imported(saved(bench, first + second, "123.patch")) == {
        **BIGGER_BLOCK,
        "vllm/new.py": b"A = 1\n",
        SAMPLER: None,
        "vllm/s.py": STOCK[SAMPLER].encode(),
    }
    assert ".buildkite/a.yaml, README.md, docs/chart.png, tests/test_cache.py" in bench.said
    assert "need a rebuild: csrc/cache.cu" in bench.said
    assert load_patchset(bench.patchset).summary == "Use larger blocks"


def test_a_plain_diff_that_follows_a_file_which_is_left_out(bench):
    assert bench.imported(saved(bench, git_edit("tests/t.py") + block_diff())) == BIGGER_BLOCK


def test_what_a_diff_only_mentions_is_named(bench):
    mode = git_file(SAMPLER, "old mode 100644\nnew mode 100755\n")
    only = "Only in b/vllm: new.py\nOnly in b/vllm: __pycache__\n"
    assert bench.import_(saved(bench, block_diff() + only + mode), "--json").json["warnings"] == [
        "not captured, since `diff` ran without -N: b/vllm/new.py",
        f"not captured: the new mode of {SAMPLER}",
    ]


def test_a_mangled_diff_is_not_run_as_a_script(bench):
    pasted = saved(bench, textwrap.indent(block_diff(), "    "), "pasted.txt")
    assert "indented" in bench.refused(pasted, code=2)


def test_a_line_number_settles_a_hunk_that_fits_twice(bench):
    write_tree(bench.root, {"vllm/twice.py": "a = 1\nx = 0\nb = 2\nx = 0\n"})
    diff = "--- a/vllm/twice.py\n+++ b/vllm/twice.py\n@@ -4 +4 @@\n-x = 0\n+x = 9\n"
    assert bench.imported(saved(bench, diff)) == {"vllm/twice.py": b"a = 1\nx = 0\nb = 2\nx = 9\n"}


@pytest.mark.parametrize(
    ("diff", "code", "reason"),
    [
        (block_diff(was=8), 1, "does not fit"),
        (block_diff() + git_edit(SAMPLER), 1, SAMPLER),
        (block_diff(was=8).replace("32", "16"), 1, "has its result already"),
        (git_edit("tests/test_cache.py"), 1, "only tests/test_cache.py"),
        (git_edit("vllm/absent.py"), 1, "vllm/absent.py"),
        ("--- /dev/null\n+++ b/vllm/../../x.py\n@@ -0,0 +1 @@\n+A = 1\n", 2, "leaves site-pack"),
        (block_diff()[:-16], 2, "that many lines"),
        ("<html>Not Found</html>\n", 2, "no unified diff"),
        ("", 2, "no unified diff"),
    ],
)
def test_a_diff_that_does_not_work_is_refused(bench, diff, code, reason):
    assert reason in bench.refused(saved(bench, diff), code=code)
