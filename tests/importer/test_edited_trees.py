import shutil

import pytest

from tests.importer.bench import BIGGER_BLOCK, CACHE, SAMPLER, STOCK, write_tree


@pytest.fixture
def edited(bench):
    return write_tree(shutil.copytree(bench.root, bench.folder / "by-hand"), BIGGER_BLOCK)


@pytest.mark.parametrize("part", ["", "vllm"])
def test_a_whole_copy_gives_its_edits_additions_and_deletions(bench, edited, part):
    leftovers = {f"{CACHE}.orig": STOCK[CACHE], "vllm/__pycache__/a.cpython-312.pyc": "x"}
    leftovers |= {"vllm/.DS_Store": b"\0", "vllm/v1/._cache.py": b"\0"}
    write_tree(edited, {"vllm/new.py": "A = 1\n", **leftovers})
    (edited / SAMPLER).unlink()
    expected = {**BIGGER_BLOCK, "vllm/new.py": b"A = 1\n", SAMPLER: None}
    assert bench.imported(edited / part) == expected


def test_a_folder_of_only_the_edited_files_deletes_nothing(bench):
    assert bench.imported(write_tree(bench.sources, BIGGER_BLOCK)) == BIGGER_BLOCK


def test_other_installed_packages_are_not_taken_for_additions(bench, edited):
    info = "torch-2.dist-info"
    torch = {f"{info}/METADATA": "Name: torch\n", f"{info}/RECORD": "torch/a.py,,\n"}
    write_tree(edited, {**torch, "torch/a.py": "", "kernel.py": "K = 1\n"})
    assert bench.imported(edited) == {**BIGGER_BLOCK, "kernel.py": b"K = 1\n"}
    assert "lacks them: torch" in bench.said


def test_rejects_from_a_patch_by_hand_are_a_warning(bench, edited):
    write_tree(edited, {f"{SAMPLER}.rej": "@@"})
    assert bench.imported(edited) == BIGGER_BLOCK
    assert "warning: a patch was applied only in part" in bench.said


def test_another_version_is_refused(bench, edited):
    write_tree(edited, {"vllm-0.29.0.dist-info/METADATA": "Name: vllm\nVersion: 0.30.0+cu130\n"})
    assert "--vllm 0.30.0" in bench.refused(edited)


def test_an_unchanged_copy_is_refused(bench):
    assert "changes nothing" in bench.refused(write_tree(bench.sources, STOCK))


def test_an_unrelated_folder_is_bad_input(bench):
    assert "has no run.sh" in bench.refused(write_tree(bench.sources, {"a.txt": ""}), code=2)


@pytest.mark.parametrize("name", ["v1", "mine"])
def test_a_folder_within_vllm_is_not_taken_for_vllm_itself(bench, name):
    copy = shutil.copytree(bench.root / "vllm/v1", bench.sources / name)
    (copy / "cache.py").write_bytes(BIGGER_BLOCK[CACHE])
    assert bench.imported(copy) == BIGGER_BLOCK


def test_a_package_that_could_be_several_is_not_guessed(bench):
    copy = write_tree(bench.sources / "mine", {"__init__.py": "A = 1\n"})
    assert "any of vllm, vllm/v1" in bench.refused(copy, code=2)
