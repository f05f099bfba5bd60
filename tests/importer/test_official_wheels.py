"""Other people's scripts, and a port, on vLLM's real sources."""

import shutil
import subprocess
import sys

import pytest
import yaml

from sparkctl.patching import DirectoryTree, bundled_folder, compose, load_patchset
from tests.importer.bench import difference, read_tree, write_tree
from tests.support.needs import reference_material
from tests.support.wheels import copy_of_official_tree, official_tree

pytestmark = pytest.mark.wheels

PATCHLIB = """\
def apply(path, old, new, marker, label):
    text = path.read_text()
    assert marker not in text and text.count(old) == 1, label
    path.write_text(text.replace(old, new))
"""
KERNEL = b"KCAP = 64\n\n\ndef apply_top_k_top_p_composite(logits, k, p):\n    return logits\n"
# Runs a seed without the importer, with its idea of site-packages pointed at a copy.
DIRECTLY = """\
import sys, sysconfig
root = sys.argv[1]
sysconfig.get_paths = lambda: {"purelib": root}
exec(sys.stdin.read().replace("/usr/local/lib/python3.12/site-packages", root))
"""


def seed(bench, number):
    (original,) = reference_material("seeds").glob(f"{number}_*")
    return write_tree(bench.sources, {original.name: original.read_bytes()}) / original.name


def import_seed(bench, script, version):
    official_tree(version)
    return bench.run("import", script, "--name", "fix", "--vllm", version, "--", "{root}")


@pytest.mark.usefixtures("bubblewrap")
@pytest.mark.parametrize(
    ("number", "version"),
    [("000", "0.23.0"), ("002", "0.21.0"), ("003", "0.29.0"), ("004", "0.29.0")],
)
def test_a_seed_reproduces_its_own_bytes(bench, number, version):
    script = seed(bench, number)
    write_tree(bench.sources, {"_patchlib.py": PATCHLIB, "radiance_topk.py": KERNEL})
    result = import_seed(bench, script, version)
    assert result.code == 0, result.text
    copy = copy_of_official_tree(version, bench.folder / "copy")
    command = [sys.executable, "-c", DIRECTLY, copy]
    subprocess.run(command, input=script.read_bytes(), cwd=bench.sources, check=True)
    expected = difference(read_tree(official_tree(version)), read_tree(copy))
    if number == "004":
        expected["radiance_topk.py"] = KERNEL
    assert bench.composed(official_tree(version)) == expected


@pytest.mark.usefixtures("bubblewrap")
@pytest.mark.parametrize(
    ("number", "helpers", "reason"),
    [
        ("002", {}, "half-applied"),
        ("003", {}, "Missing: _patchlib.py"),
        ("004", {}, "Missing: _patchlib.py, radiance_topk.py"),
        ("004", {"_patchlib.py": PATCHLIB}, "Put radiance_topk.py in"),
    ],
)
def test_a_seed_that_cannot_work_is_refused(bench, number, helpers, reason):
    write_tree(bench.sources, helpers)
    result = import_seed(bench, seed(bench, number), "0.29.0")
    assert result.code == 1
    assert reason in result.text
    assert not bench.patchset.exists()


def test_a_port_follows_the_grouping_code_to_its_new_file(bench):
    """The bundled patch set has a variant for 0.33, so the right answer is known."""
    bundled = bundled_folder() / "kv-group-size"
    old, new = official_tree("0.29.0"), official_tree("0.33.0")
    manifest = yaml.safe_load((bundled / "patchset.yaml").read_text())
    for_old_only = {"name": "fix", "version": "1.0.0", **manifest["variants"][0]}
    shutil.copytree(bundled, bench.patchset)
    write_tree(bench.patchset, {"patchset.yaml": yaml.safe_dump(for_old_only)})
    result = bench.run("port", "fix", "--from", "0.29.0", "--to", "0.33.0")
    assert result.code == 0, result.text
    assert "to vllm/v1/core/kv_cache_planning.py" in result.text
    for tree in (old, new):
        assert bench.composed(tree) == compose([load_patchset(bundled)], DirectoryTree(tree)).files
