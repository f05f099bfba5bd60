"""`patchset apply` and then `patchset revert` leave a tree as it was."""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from sparkctl.commands import local
from sparkctl.patching import DirectoryTree, compose, unified_diff
from tests.patching.builders import edit, patchset, seeded, write_tree

PATHS = ["vllm/a", "vllm/é b", "vllm/sub/c", "vllm/sub/deep/d", "other/e", "top"]
LINES = [b"a\n", b"b\r\n", b"\n", b"\xff", b"end"]
contents = st.lists(st.sampled_from(LINES), max_size=5).map(b"".join)
trees = st.dictionaries(st.sampled_from(PATHS), contents)
VLLM = {"vllm/__init__.py": b""}


def snapshot(root):
    return {
        str(path.relative_to(root)): (
            oct(path.lstat().st_mode),
            path.is_file() and path.read_bytes(),
        )
        for path in root.rglob("*")
    }


def files_of(root):
    paths = (path for path in PATHS if (root / path).exists())
    return {path: (root / path).read_bytes() for path in paths}


# Every step is synced to the disk, so shrinking a failure would take minutes.
@pytest.mark.slow
@settings(seeded, max_examples=40, phases=[Phase.generate])
@given(st.lists(trees, min_size=2, max_size=4), st.data())
def test_apply_then_revert_is_the_identity(stages, data):
    with tempfile.TemporaryDirectory() as folder:
        root = write_tree(Path(folder), {**VLLM, **stages[0]})
        for path in data.draw(st.sets(st.sampled_from(PATHS), max_size=2), "folders"):
            (root / path).parent.mkdir(parents=True, exist_ok=True)
        for path in sorted(root.rglob("*")):
            modes = [0o755, 0o700, 0o2775] if path.is_dir() else [0o644, 0o600, 0o444, 0o755]
            path.chmod(data.draw(st.sampled_from(modes), path.name))
        pristine = snapshot(root)

        for number, wanted in enumerate(stages[1:]):
            if diff := unified_diff(files_of(root), wanted).encode(errors="surrogateescape"):
                local.apply(root, [patchset(diff=diff, name=f"step{number}")])
            assert files_of(root) == wanted
        local.revert(root)
        assert snapshot(root) == pristine


def test_the_other_name_of_a_hard_linked_file_never_changes(tmp_path):
    root = write_tree(tmp_path, {**VLLM, "vllm/shared": "a"})
    os.link(root / "vllm/shared", root / "vllm/linked")
    pristine = snapshot(root)
    local.apply(root, [patchset(edit("a", "b", "vllm/linked"))])
    assert [(root / "vllm" / name).read_text() for name in ("linked", "shared")] == ["b", "a"]
    local.revert(root)
    assert snapshot(root) == pristine


def test_what_is_applied_is_what_was_composed(tmp_path):
    root = write_tree(tmp_path, {**VLLM, "f.txt": "a"})
    fix = patchset(edit("a", "b"), files={"new/package/k.bin": bytes(range(256))})
    planned = compose([fix], DirectoryTree(root))
    local.apply(root, [fix])
    assert DirectoryTree(root).read([*planned.files]) == planned.files
