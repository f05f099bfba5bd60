"""What is too large is refused before it is read, and many edits cost no more each than a few."""

import resource
import subprocess
import sys
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkctl.patching import indexed_text
from sparkctl.patching.changes import Substitution
from sparkctl.patching.fitting import fit
from sparkctl.patching.indexed_text import IndexedText


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))


@pytest.mark.parametrize(
    ("changes", "size", "arguments", "limit"),
    [
        ("diff: big", 2 << 30, "check .", "64 MiB"),
        ("diff: big", 9 << 20, "check .", "8 MiB"),
        ("files: {a.bin: big}", 2 << 30, "check .", "64 MiB"),
        ("files: {a.bin: big, b.bin: big}", 40 << 20, "check .", "64 MiB"),
        ("", 2 << 30, "import big --name fix", "64 MiB"),
    ],
)
def test_a_huge_file_is_refused_under_a_memory_cap(tmp_path, changes, size, arguments, limit):
    (tmp_path / "patchset.yaml").write_text(f'name: big\nversion: "1"\n{changes}\n')
    with open(tmp_path / "big", "wb") as sparse:
        sparse.truncate(size)
    argv = [sys.executable, "-m", "sparkctl", "patchset", *arguments.split(), "--root", "."]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, preexec_fn=cap_memory)
    assert done.returncode == 2, done.stderr
    assert f"limit of {limit}" in done.stderr


def bytes_searched(count):
    content = b"".join(b"value_%05d = 1\n" % n for n in range(count))
    edits = [Substitution("", "f", b"_%05d = 1" % n, b"_%05d = 2" % n) for n in range(count)]
    sizes, window = [], IndexedText._window

    def counting(*arguments):
        sizes.append(len(found := window(*arguments)))
        return found

    with mock.patch.object(IndexedText, "_window", counting):
        assert fit(edits, {"f": content}).files == {"f": content.replace(b"= 1", b"= 2")}
    return sum(sizes)


def test_ten_times_the_edits_search_ten_times_the_bytes():
    assert bytes_searched(3000) < 12 * bytes_searched(300)


def texts(most):
    return st.text("ab\n", max_size=most).map(str.encode)


@settings(derandomize=True, deadline=None, database=None, max_examples=400)
@given(texts(30), st.lists(st.tuples(st.integers(0, 30), st.integers(1, 9), texts(6)), max_size=6))
def test_the_index_finds_what_a_plain_search_finds(content, steps):
    versions, edits = [content], []
    for start, length, new in steps:
        old = versions[-1][start : start + length]
        if old and versions[-1].find(old) == versions[-1].rfind(old):
            versions.append(versions[-1].replace(old, new))
            edits.append((old, new))
    needles = {text for edit in edits for text in edit} | {b"a", b"ab\n", b"bbab"}

    def seen(text):
        return {
            needle: sorted((each.starts_line, each.ends_file) for each in text.occurrences(needle))
            for needle in needles
        }

    with mock.patch.multiple(indexed_text, BLOCK_BYTES=2, KEY_BYTES=3):
        text = IndexedText(content, needles)
        for (old, new), expected in zip(edits, versions[1:], strict=True):
            (found,) = text.occurrences(old)
            text.replace(found, len(old), new)
            assert bytes(text) == expected
            assert seen(text) == seen(IndexedText(expected))
