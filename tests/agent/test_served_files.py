"""Which files a throwaway container is found to serve, with folders in Docker's place."""

import shutil
import sys
from types import SimpleNamespace

import pytest

from sparkctl.agent import docker
from sparkctl.agent.modfolder import Options, apply, write_mod_folder
from sparkctl.agent.settings import CommandSettings, Launch
from sparkctl.agent.sites import make_site
from sparkctl.agent.sites.visit import Visit
from tests.patching.builders import write_tree

FILE = "vllm/sampler.py"
METADATA = b"Metadata-Version: 2.1\nName: vllm\nVersion: 0.29.0\n"


@pytest.fixture
def image(tmp_path):
    files = {"vllm/__init__.py": b"", FILE: b"stock\n", "vllm-0.29.0.dist-info/METADATA": METADATA}
    write_tree(tmp_path / "image", files)
    return tmp_path / "image"


@pytest.fixture
def container(image, tmp_path):
    return shutil.copytree(image, tmp_path / "container")


@pytest.fixture
def site(image, container, tmp_path, monkeypatch):
    def visits(root):
        return lambda *_: Visit(["env", f"PYTHONPATH={root}", sys.executable, "-S"], root.name)

    monkeypatch.setattr(Visit, "to_image", visits(image))
    monkeypatch.setattr(Visit, "to_container", visits(container))
    monkeypatch.setattr(docker, "require_image", lambda _: SimpleNamespace(id="sha256:1"))
    monkeypatch.setattr(docker.FirstIds, "of", lambda _, image: image)
    monkeypatch.setattr(docker, "find", lambda _: SimpleNamespace(state="running"))
    service = CommandSettings(
        kind="command", start="up", image="vllm", container="vllm", shared_files=(FILE,)
    )
    site = make_site(
        Launch(service=service, state_dir=str(tmp_path / "state")), tmp_path / "state/server"
    )
    yield site
    site._image_files()._visit.close()


def run_an_old_copy(root, monkeypatch):
    folder, change = root.with_name("old-copy"), (apply.digest(b"stock\n"), b"patched\n")
    write_mod_folder(folder, "alpha", {FILE: change}, Options(is_live=True))
    monkeypatch.setenv("SPARKCTL_SITE_PACKAGES", str(root))
    apply.main(folder)


def test_an_old_copy_shows_even_where_no_file_is_asked_for(site, container, monkeypatch):
    assert site.served_hashes([]) == {}
    run_an_old_copy(container, monkeypatch)
    assert site.served_hashes([]) == {FILE: "another release"}


def test_what_a_committed_image_holds_is_stock(site, image, container, monkeypatch):
    for root in (image, container):
        run_an_old_copy(root, monkeypatch)
    (container / FILE).write_text("patched\nand edited by a later mod\n")
    assert site.served_hashes([]) == {}


def test_a_container_without_vllm_serves_nothing_and_is_no_error(site, container):
    assert site.served_hashes([FILE]) == {FILE: apply.digest(b"stock\n")}
    shutil.rmtree(container / "vllm")
    assert site.served_hashes([FILE]) == {FILE: "no running container"}
    assert site.served_hashes([]) == {}
