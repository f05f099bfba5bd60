import pytest

from tests.importer.bench import BIGGER_BLOCK, CACHE, block_diff, read_tree, write_tree


@pytest.fixture
def diff(bench):
    return bench.source("fix.diff", block_diff())


def test_json_is_one_document(bench, diff):
    document = bench.import_(diff, "--json").json
    assert document["files"] == {CACHE: "edited"}
    assert document["folder"] == str(bench.patchset)


def test_a_patch_set_is_replaced_only_by_force_and_only_by_a_good_one(bench, diff):
    write_tree(bench.patchset, {"patchset.yaml": "mine"})
    assert bench.import_(diff).code == 2
    broken = bench.source("broken.diff", block_diff().replace("= 32", "= ("))
    assert bench.import_(broken, "--force").code == 1
    assert read_tree(bench.project) == {"patchsets/fix/patchset.yaml": b"mine"}
    assert bench.imported(diff, "--force") == BIGGER_BLOCK


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["--name", "../out"], "is not a name"),
        (["--vllm", "0.29.0"], "give one of"),
        (["--root", "absent"], "is not a folder"),
        (["--mount", "absent:/opt/a"], "an existing file"),
        (["--env", "NAME"], "NAME=VALUE"),
        (["--", "argument"], "takes no arguments"),
    ],
)
def test_bad_usage(bench, diff, arguments, reason):
    assert reason in bench.refused(diff, *arguments, code=2)


@pytest.mark.parametrize(
    ("name", "reason"),
    [("absent.py", "not a file"), ("a.bin", "not a diff"), ("a.zip", "can't be unpacked")],
)
def test_a_bad_source(bench, name, reason):
    write_tree(bench.sources, {"a.bin": b"\0", "a.zip": b"\0"})
    assert reason in bench.refused(bench.sources / name, code=2)


@pytest.mark.parametrize("name", ["qwen.yaml", "compose.yml", "recipe"])
def test_a_recipe_is_not_run_as_shell(bench, name):
    ran = bench.folder / "ran"
    recipe = bench.source(name, f"model: org/name\ncommand: |\n  touch {ran}\n")
    assert f"sparkctl adopt {recipe}" in bench.refused(recipe, "--no-sandbox", code=2)
    assert not ran.exists()
