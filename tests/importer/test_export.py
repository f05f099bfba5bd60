import json
import os
import shutil
import subprocess
import sys

import pytest
import yaml

from sparkctl.agent.hashing import digest
from sparkctl.patching import DirectoryTree, compose, load_patchset
from tests.importer.bench import CACHE, SAMPLER, STOCK, difference, read_tree, write_tree

ENV = {"BLOCK_SIZE": "it's $large"}
MINE = {
    "edits": [{"file": CACHE, "find": "BLOCK = 16", "replace": "BLOCK = 32  # größer"}],
    "files": {
        "tools/kernel.py": "kernel.py",
        "vllm/new/__init__.py": "empty",
        SAMPLER: {"source": None, "base": digest(STOCK[SAMPLER].encode())},
    },
}


def write_patchset(bench, name, entries):
    manifest = yaml.safe_dump({"name": name, "version": "1.0.0", **entries})
    files = {"patchset.yaml": manifest, "kernel.py": "K = 1\r\nL = 2", "empty": "", "bin": b"\0"}
    return write_tree(bench.project / "patchsets" / name, files)


def write_playbook(bench, *plays):
    write_tree(bench.project, {"playbooks/site.yml": yaml.safe_dump(list(plays))})


def export(bench, *arguments, code=0):
    result = bench.run("export", "--root", bench.root, *arguments)
    assert result.code == code, result.text
    return result


@pytest.fixture
def release(bench):
    """The files of the playbook's release."""
    patchset = load_patchset(write_patchset(bench, "mine", MINE))
    write_playbook(bench, {"hosts": "lab", "patchsets": ["mine"], "env": ENV})
    files = dict(compose([patchset], DirectoryTree(bench.root), env=ENV).files)
    assert len(files) == 6
    return files


def changed_by(bench, command, **options):
    copy = shutil.copytree(bench.root, bench.folder / "copy")
    subprocess.run(command, cwd=copy, check=True, capture_output=True, **options)
    return difference(read_tree(bench.root), read_tree(copy))


def test_a_mod_needs_only_python(bench, release):
    export(bench)
    programs = bench.folder / "bin"
    programs.mkdir()
    (programs / "python3").symlink_to(os.path.realpath(sys.executable))
    (programs / "dirname").symlink_to(shutil.which("dirname"))
    env = {"PATH": str(programs), "PYTHONPATH": str(bench.folder / "copy")}
    assert changed_by(bench, [bench.project / "mods/sparkctl/run.sh"], env=env) == release


@pytest.mark.parametrize("tool", [["patch", "--binary", "-p1"], ["git", "apply"]])
def test_a_diff_suits_the_usual_tools(bench, release, tool):
    assert changed_by(bench, tool, input=export(bench, "--format", "diff").out) == release


@pytest.mark.usefixtures("bubblewrap")
@pytest.mark.parametrize(
    "arguments", [[], ["--python", "/opt/serving/bin/python"], ["--format", "diff"]]
)
def test_import_of_an_export_gives_the_same_bytes(bench, release, arguments):
    export(bench, "-o", "out", *arguments)
    assert bench.imported("out") == release
    assert "warning" not in bench.said


@pytest.mark.usefixtures("bubblewrap")
@pytest.mark.parametrize(
    ("folder", "copy"),
    [("mods/a", "mods/a {}"), ("my mod", '["my mod", "{}"]')],
)
def test_dockerfile_lines_copy_and_run_the_mod(bench, release, folder, copy):
    lines = export(bench, "--format", "dockerfile", "-o", folder).out.decode()
    manifest = json.loads((bench.project / folder / "release.json").read_text())
    own = f"/opt/sparkctl-mod/{manifest['release']}"
    assert lines.splitlines()[1:] == [f"COPY {copy.format(own)}", f"RUN sh {own}/run.sh"]
    write_tree(bench.project, {"Dockerfile": f"FROM base\n{lines}"})
    assert bench.imported("Dockerfile") == release


@pytest.mark.usefixtures("release")
@pytest.mark.parametrize(("form", "mine"), [("mod", "mine/notes"), ("diff", "mine")])
def test_only_an_earlier_export_is_replaced(bench, form, mine):
    export(bench, "--format", form, "-o", "out")
    export(bench, "--format", form, "-o", "out")
    write_tree(bench.project, {mine: "keep"})
    export(bench, "--format", form, "-o", "mine", code=2)
    assert (bench.project / mine).read_text() == "keep"


@pytest.mark.usefixtures("release")
def test_one_of_several_plays_must_be_chosen(bench):
    first = {"hosts": "lab", "patchsets": ["mine"]}
    write_playbook(bench, first, {"name": "tuned", "hosts": "prod", "env": ENV})
    assert "1 (lab), 2 (tuned)" in export(bench, code=2).text
    for choice in ("2", "tuned", "prod"):
        files = export(bench, "--play", choice, "--json").json["files"]
        assert files == ["vllm/__init__.py", "vllm/_sparkctl_env.py"]


@pytest.mark.parametrize(
    ("entries", "reason"),
    [
        ({"edits": [{"file": CACHE, "find": "absent", "replace": "x1"}]}, "does not fit"),
        ({**MINE, "requires": "<0.20"}, "changes nothing"),
        ({"files": {"vllm/table.bin": "bin"}}, "can't carry binary files"),
    ],
)
def test_a_release_that_cannot_be_exported_writes_nothing(bench, entries, reason):
    write_patchset(bench, "mine", entries)
    assert reason in export(bench, "--patchset=mine", "--format=diff", "-o", "out", code=1).text
    assert not (bench.project / "out").exists()


def test_there_must_be_a_playbook(bench):
    assert "site.yml" in export(bench, code=2).text
