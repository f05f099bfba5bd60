"""The package as users get it: installed by pip, and run far from the checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from sparkctl.sandbox.steps import without_python_settings
from tests.support.needs import CHECKOUT, need
from tests.support.vllm import answers

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(1200)]


def run(*argv, cwd=None):
    env = without_python_settings(os.environ)
    ended = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that the test sees changes that are not committed yet."""
    need(shutil.which("git"), "git is not installed")
    folder = tmp_path_factory.mktemp("repository")
    git = ["git", f"--git-dir={folder}/.git", "-c", "user.name=Test", "-c", "user.email=t@test"]
    run("git", "init", folder)
    run(*git, f"--work-tree={CHECKOUT}", "add", "--all", cwd=CHECKOUT)
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message=Snapshot", cwd=folder)
    run(*git, "checkout", ".", cwd=folder)
    return folder


@pytest.fixture(params=["wheel", "git URL"])
def environment(request, repository, tmp_path):
    source = f"git+{repository.as_uri()}"
    if request.param == "wheel":
        # By way of the source distribution, so that one is shown to be whole too.
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", repository)
        (source,) = tmp_path.glob("dist/*.whl")
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run(tmp_path / "venv/bin/pip", "install", "--no-compile", source)
    return tmp_path / "venv"


def files_in(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder): os.access(path, os.X_OK) for path in found}


def test_it_rolls_a_bundled_patch_set_out(environment, repository, make_vllm_host, sshd, tmp_path):
    (package,) = environment.glob("lib/*/site-packages/sparkctl")
    assert files_in(repository / "sparkctl").items() <= files_in(package).items()
    assert files_in(repository / "patchsets") == files_in(package / "bundled")

    host, project = make_vllm_host(), tmp_path / "project"
    inventory = {"lab": {"hosts": {"spark": {**sshd.variables(), **host.variables()}}}}
    (project / "inventory").mkdir(parents=True)
    (project / "inventory/hosts.json").write_text(json.dumps(inventory))
    (project / "playbooks").mkdir()
    shutil.copy(CHECKOUT / "playbooks/site.yml", project / "playbooks")

    run(environment / "bin/sparkctl", "rollout", "--hosts", "lab", cwd=project)
    assert answers(host)
    log = run(environment / "bin/sparkctl", "logs", "--lines", "1000", cwd=project)
    assert "kv-group-size: group size 2 (SPARKCTL_KV_GROUP_SIZE=auto" in log
