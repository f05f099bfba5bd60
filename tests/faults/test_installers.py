"""Real pip and uv, installing over a release and beside it."""

import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from sparkctl import api
from tests.support import standin
from tests.support.lab import snapshot
from tests.support.packages import standin_wheel

pytestmark = pytest.mark.slow
RELEASE = standin.marking("alpha")
ENV = {"STANDIN_SETTING": "1"}


def install(installer, box, wheel):
    python = str(box.install.python)
    if installer == "pip":
        command = [sys.executable, "-m", "pip", "--python", python, "install", "--force-reinstall"]
    else:
        command = [find_uv_bin(), "pip", "install", "--python", python, "--reinstall"]
        command += [f"--link-mode={installer}", f"--cache-dir={wheel.parent}/uv-cache"]
    subprocess.run([*command, "--quiet", "--no-index", wheel], check=True)


def emptied(box):
    shutil.rmtree(box.site)
    box.site.mkdir()
    return box


def sources(box):
    return {path: facts[1] for path, facts in box.tree().items() if path.endswith(".py")}


@pytest.mark.parametrize("installer", ["pip", "hardlink", "symlink"])
def test_a_reinstall_and_an_upgrade_are_reported_and_planned_from(lab, installer):
    box = emptied(lab.add())
    wheels = {version: standin_wheel(lab.folder, version) for version in ("0.29.0", "0.30.0")}
    install(installer, box, wheels["0.29.0"])
    lab.serve(RELEASE, env=ENV)
    for version, told in [("0.29.0", "as after a reinstall"), ("0.30.0", "installed over")]:
        install(installer, box, wheels[version])
        fresh = {path: digest for path, digest in sources(box).items() if "_sparkctl" not in path}
        report = api.verify(lab.selection)
        assert (report.exit_code, told in report.hosts["box1"].checks[0].summary) == (1, True)
        assert api.rollout(lab.selection, no_way_back=version != "0.29.0").exit_code == 0
        assert box.marks() == {"alpha"}
    assert api.rollback(lab.selection).exit_code == 0
    assert (sources(box), box.marks()) == (fresh, {"stock"})


@pytest.mark.parametrize("installer", ["hardlink", "symlink"])
def test_uvs_cache_and_the_venvs_that_share_it_are_never_written(lab, installer):
    patched, bystander = emptied(lab.add()), emptied(lab.add())
    wheel = standin_wheel(lab.folder, "0.29.0")
    for box in lab.boxes:
        install(installer, box, wheel)
    file = patched.site / standin.MARKED_FILES[0]
    assert file.samefile(bystander.site / standin.MARKED_FILES[0])
    before = snapshot(lab.folder / "uv-cache"), bystander.tree()
    tree = patched.tree()

    lab.want(RELEASE, standin.CRASH, hosts=patched.name)
    assert api.rollout(lab.selection).exit_code == 1
    assert patched.tree() == tree
    lab.serve(RELEASE, hosts=patched.name)
    assert patched.marks() == {"alpha"}
    assert (snapshot(lab.folder / "uv-cache"), bystander.tree()) == before
    assert api.rollback(lab.selection).exit_code == 0
    assert patched.tree() == tree
