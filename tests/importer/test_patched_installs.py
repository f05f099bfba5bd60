"""An install that sparkctl has patched is read as it was before."""

import pytest

from sparkctl.patching import DirectoryTree, compose, load_patchset
from tests.importer.bench import CACHE, DIST, SED, STOCK, block_diff, read_tree, write_tree
from tests.support import standin

pytestmark = pytest.mark.usefixtures("bubblewrap")


def test_a_local_root(bench):
    earlier = bench.mod(f"{SED} {DIST}/{CACHE}; echo 'K = 1' > {DIST}/kernel.py")
    assert bench.run("import", earlier, "--name", "earlier", "--root", bench.root).code == 0
    assert bench.run("apply", "earlier", "--root", bench.root).code == 0
    assert read_tree(bench.root)["kernel.py"] == b"K = 1\n"
    script = f"test ! -e {DIST}/kernel.py && sed -i s/16/64/ {DIST}/{CACHE}"
    assert bench.import_(bench.source("fix.sh", script)).code == 0
    assert bench.import_(bench.source("fix.diff", block_diff()), "--name", "again").code == 0
    assert bench.run("revert", "--root", bench.root).code == 0
    assert bench.composed() == {CACHE: STOCK[CACHE].replace("16", "64").encode()}


@pytest.mark.slow
def test_a_host(lab):
    box, _ = lab.add(), lab.add()
    write_tree(box.site, {"only_on_the_host.py": ""})
    path = standin.MARKED_FILES[0]
    stock = (box.site / path).read_bytes()
    lab.serve(standin.marking("first"))
    served = box.tree()
    assert (box.site / path).read_bytes() != stock

    script = (
        f"cp {DIST}/{path} {DIST}/vllm/copy.txt; echo 'import only_on_the_host' >> {DIST}/{path}"
    )
    write_tree(lab.project, {"fix.sh": script})
    command = ["patchset", "import", "fix.sh", "--name", "fix", "--hosts"]
    assert "one host" in lab.run(*command, "lab", expect=2).stderr
    lab.run(*command, box.name)
    release = compose([load_patchset(lab.project / "patchsets/fix")], DirectoryTree(box.site))
    assert release.files["vllm/copy.txt"] == stock
    assert release.files[path].endswith(b"\nimport only_on_the_host\n")

    exported = lab.run("patchset", "export", "--hosts", box.name, "--format", "diff").stdout
    assert box.state()["history"][-1]["change"]["release"]["id"] in exported
    assert box.tree() == served


@pytest.mark.slow
def test_a_host_is_searched_for_what_imports_a_removed_name(lab):
    box = lab.add()
    write_tree(box.site, {"vllm/old.py": "A = 1\n", "vllm/user.py": "from .old import A\n"})
    write_tree(
        lab.project, {"fix.diff": "--- vllm/old.py\n+++ vllm/old.py\n@@ -1 +1 @@\n-A = 1\n+B = 1\n"}
    )
    said = lab.run("patchset", "import", "fix.diff", "--name", "fix", "--hosts", box.name, expect=1)
    assert "vllm/user.py:1: this install's vllm.old has no name 'A'" in said.stderr


def test_the_only_host_is_the_default_install(lab):
    lab.add()
    write_tree(
        lab.project, {"notes.diff": "--- /dev/null\n+++ b/vllm/new.py\n@@ -0,0 +1 @@\n+A = 1\n"}
    )
    lab.want()
    lab.run("patchset", "import", "notes.diff")
    assert load_patchset(lab.project / "patchsets/notes").variants[0].files.keys() == {
        "vllm/new.py"
    }
