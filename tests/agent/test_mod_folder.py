"""The mod folder's run.sh, run as launchers run it."""

import hashlib
import os
import py_compile
import shutil
import subprocess
import sys

import pytest

from sparkctl.agent.errors import AgentError
from sparkctl.agent.modfolder import Options, apply, write_mod_folder

STOCK = {"vllm/__init__.py": b"", "vllm/core.py": b"X = 1\n", "vllm/gone.py": b"G = 1\n"}
RELEASE = {"vllm/core.py": b"X = 2\n", "vllm/gone.py": None, "kern/els/top.py": b"K = 1\n"}
PATCHED = {"vllm/__init__.py": b"", "vllm/core.py": b"X = 2\n", "kern/els/top.py": b"K = 1\n"}


class Container:
    """A site-packages folder, and a mod for it."""

    def __init__(self, folder):
        self.root, self.mod = folder / "site packages", folder / "the mod"
        self.env = {"PATH": os.environ["PATH"], "PYTHONPATH": str(self.root)}
        (self.root / "vllm").mkdir(parents=True)
        for path, content in STOCK.items():
            (self.root / path).write_bytes(content)

    def write_mod(self, release=RELEASE, **options):
        shutil.rmtree(self.mod, ignore_errors=True)
        old = {path: hashlib.sha256(content).hexdigest() for path, content in STOCK.items()}
        files = {path: (old.get(path), new) for path, new in release.items()}
        write_mod_folder(self.mod, "r1", files, Options(python=sys.executable, **options))

    def run(self, *command):
        return subprocess.run(
            ["./run.sh", *command], cwd=self.mod, env=self.env, capture_output=True, text=True
        )

    def files(self):
        paths = (path.relative_to(self.root) for path in self.root.rglob("*") if path.is_file())
        return {str(p): (self.root / p).read_bytes() for p in paths if p.parts[0] != ".sparkctl"}


@pytest.fixture
def container(tmp_path):
    return Container(tmp_path)


def test_edits_adds_and_deletes_and_a_second_run_touches_nothing(container):
    core = container.root / "vllm/core.py"
    core.chmod(0o750)
    container.write_mod()
    assert container.run().returncode == 0
    assert container.files() == PATCHED
    assert core.stat().st_mode & 0o777 == 0o750
    inode = core.stat().st_ino
    assert container.run().returncode == 0
    assert core.stat().st_ino == inode


def test_a_hard_link_to_the_old_file_keeps_its_content(container, tmp_path):
    os.link(container.root / "vllm/core.py", tmp_path / "cached")
    container.write_mod()
    container.run()
    assert (tmp_path / "cached").read_bytes() == b"X = 1\n"


def test_the_command_after_it_runs_the_new_code_and_not_old_bytecode(container):
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    py_compile.compile(container.root / "vllm/core.py", invalidation_mode=unchecked)
    container.write_mod()
    assert container.run(sys.executable, "-c", "import vllm.core as c; print(c.X)").stdout == "2\n"


@pytest.mark.parametrize("path", ["vllm/core.py", "vllm/gone.py", "kern/els/top.py"])
def test_a_file_that_another_mod_changed_first_stops_everything(container, path):
    (container.root / path).parent.mkdir(parents=True, exist_ok=True)
    (container.root / path).write_bytes(b"other\n")
    container.write_mod()
    result = container.run("echo", "served")
    assert (result.returncode, result.stdout) == (1, "")
    assert path in result.stderr
    assert "Another mod may have got there first" in result.stderr
    assert container.files() == {**STOCK, path: b"other\n"}


def test_on_mismatch_stock_takes_out_an_earlier_release_and_serves(container):
    container.write_mod({"vllm/gone.py": b"G = 2\n"})
    container.run()
    (container.root / "vllm/core.py").write_bytes(b"other\n")
    container.write_mod(on_mismatch="stock")
    result = container.run("echo", "served")
    assert (result.returncode, result.stdout) == (0, "served\n")
    assert "UNPATCHED" in result.stderr
    assert container.files() == {**STOCK, "vllm/core.py": b"other\n"}


def test_a_container_that_lives_on_follows_the_folder_from_release_to_release(container):
    for release, expected in [
        (RELEASE, PATCHED),
        ({"vllm/core.py": b"X = 3\n"}, {**STOCK, "vllm/core.py": b"X = 3\n"}),
        (RELEASE, PATCHED),
        ({}, STOCK),
    ]:
        container.write_mod(release)
        assert container.run().returncode == 0
        assert container.files() == expected
    assert not (container.root / "kern").exists()


@pytest.mark.parametrize(("shared_files", "exit_code"), [(("vllm/core.py",), 0), ((), 1)])
def test_a_later_mods_edit_survives_a_restart_only_in_a_shared_file(
    container, shared_files, exit_code
):
    container.write_mod(shared_files=shared_files)
    container.run()
    (container.root / "vllm/core.py").write_bytes(b"X = 2\nLATER = 1\n")
    assert container.run().returncode == exit_code
    assert container.files()["vllm/core.py"] == b"X = 2\nLATER = 1\n"


@pytest.mark.parametrize("release", [{}, {"vllm/core.py": b"X = 3\n"}], ids=["stock", "next"])
def test_a_release_leaves_a_shared_file_that_a_later_mod_has_edited(container, release):
    container.write_mod(shared_files=("vllm/core.py",))
    container.run()
    (container.root / "vllm/core.py").write_bytes(b"X = 2\nLATER = 1\n")
    container.write_mod(release, shared_files=("vllm/core.py",))
    assert container.run().returncode == 0
    assert container.files() == STOCK | release


@pytest.mark.parametrize("is_live", [False, True])
def test_one_folder_does_not_take_out_what_an_export_has_applied(container, tmp_path, is_live):
    container.write_mod({"vllm/core.py": b"X = 2\n"})
    container.run()
    container.mod = tmp_path / "another mod"
    container.write_mod({"vllm/gone.py": b"G = 2\n"}, is_live=is_live)
    assert container.run().returncode == 0
    assert container.files() == STOCK | {"vllm/core.py": b"X = 2\n", "vllm/gone.py": b"G = 2\n"}


def test_a_release_that_was_committed_into_the_image_counts_as_pristine(container):
    container.write_mod({"vllm/core.py": b"X = 2\n"}, is_live=True)
    container.run()
    image = container.files()
    journal = apply.digest((container.root / apply.KEPT / apply.JOURNAL).read_bytes())
    for release in ({}, {"vllm/gone.py": b"G = 2\n"}, {}):
        container.write_mod(release, is_live=True, image_journal=journal)
        assert container.run().returncode == 0
        assert container.files() == image | release


def test_damaged_content_changes_nothing(container):
    container.write_mod()
    (container.mod / "files" / hashlib.sha256(b"X = 2\n").hexdigest()).write_bytes(b"X = ")
    result = container.run()
    assert result.returncode == 1
    assert "damaged" in result.stderr
    assert container.files() == STOCK


def test_a_rename_that_fails_takes_back_those_before_it(container):
    (container.root / "zone").write_bytes(b"a file, where the release wants a folder")
    before = container.files()
    container.write_mod({**RELEASE, "zone/new.py": b""})
    result = container.run()
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert container.files() == before


KILL_AT_STEP = """
import os, sys
left = int(os.environ["STEP"])
def count(event, arguments):
    global left
    if event in ("os.rename", "os.remove"):
        left -= 1
        if left < 0:
            os._exit(137)
sys.addaudithook(count)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("release", "expected"), [(RELEASE, PATCHED), ({}, STOCK)])
def test_the_next_start_mends_a_kill_at_any_step(tmp_path, release, expected):
    (tmp_path / "sitecustomize.py").write_text(KILL_AT_STEP)
    for step in range(100):
        container = Container(tmp_path / str(step))
        container.write_mod()
        plain = container.env
        container.env = {**plain, "PYTHONPATH": f"{tmp_path}:{container.root}", "STEP": str(step)}
        exit_code = container.run().returncode
        container.env = plain
        container.write_mod(release)
        assert container.run().returncode == 0
        assert container.files() == expected
        if exit_code == 0:
            break
    assert 8 < step < 99


def test_an_interpreter_without_vllm_is_named(container):
    container.write_mod()
    shutil.rmtree(container.root / "vllm")
    (container.root / "vllm").mkdir()
    assert f"{sys.executable} has no vllm" in container.run().stderr


@pytest.mark.parametrize("path", ["/etc/x.py", "../x.py", "vllm/../../x.py", ""])
def test_a_path_outside_site_packages_is_refused(container, path):
    with pytest.raises(AgentError, match="not a path inside"):
        container.write_mod({path: b""})
