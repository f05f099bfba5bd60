"""The mod folder through a change: at each step, what would a start serve?"""

import dataclasses
import shutil
import sys

import pytest

from sparkctl.agent import lease
from sparkctl.agent.errors import AgentError
from sparkctl.agent.hashing import digest
from sparkctl.agent.messages import FileChange
from sparkctl.agent.modfolder import Options
from sparkctl.agent.modfolder.live import LiveFolder
from sparkctl.agent.sites.image import keeps_edits
from tests.agent.test_mod_folder import STOCK, Container

CORE, IMAGE = "vllm/core.py", "sha256:1"
OPTIONS = Options(python=sys.executable, is_live=True)
OLD, NEW = b"X = 'old'\n", b"X = 'new'\n"


def lease_for(seconds):
    claim = lease.Claim("attempt", "tests", seconds)
    return lease.Lease(claim, 0, lease.boot_id(), lease.uptime() + seconds)


def stage(folder, content):
    moves = [FileChange(CORE, digest(STOCK[CORE]), digest(content))]
    folder.settle(OPTIONS)
    folder.stage("release", moves, IMAGE, lambda _: content)


@pytest.fixture
def folder(tmp_path):
    """With OLD committed and NEW staged."""
    folder = LiveFolder(tmp_path / "mod")
    stage(folder, OLD)
    folder.commit()
    stage(folder, NEW)
    return folder


@pytest.fixture
def served(tmp_path, folder):
    def start():
        shutil.rmtree(tmp_path / "container", ignore_errors=True)
        container = Container(tmp_path / "container")
        shutil.copytree(folder.path, container.mod)
        assert container.run().returncode == 0
        return container.files()[CORE]

    return start


def test_a_pending_release_starts_only_while_its_lease_runs(folder, served):
    folder.offer()
    assert served() == OLD
    folder.renew(lease_for(600), travels=False)
    assert served() == NEW
    folder.renew(lease_for(-1), travels=False)
    assert served() == OLD


@pytest.mark.parametrize(("travels", "expected"), [(False, OLD), (True, NEW)])
def test_another_kernel_heeds_the_lease_only_in_a_cluster(
    folder, served, monkeypatch, travels, expected
):
    monkeypatch.setattr(lease.Lease, "seconds_left", lambda _: 600)
    folder.offer()
    folder.renew(dataclasses.replace(lease_for(600), boot_id="another"), travels)
    assert served() == expected


def test_a_commit_outlasts_the_lease_and_leaves_only_its_own_contents(folder, served):
    folder.offer()
    folder.commit()
    folder.settle(OPTIONS)
    assert served() == NEW
    assert [path.name for path in (folder.path / "files").iterdir()] == [digest(NEW)]


@pytest.mark.parametrize("steps", [(), ("offer",), ("offer", "commit")])
def test_a_change_can_be_withdrawn_after_any_step(folder, served, steps):
    for step in steps:
        getattr(folder, step)()
        folder.renew(lease_for(600), travels=False)
    folder.withdraw()
    folder.withdraw()
    assert served() == OLD
    assert folder.read([CORE], IMAGE) == {CORE: OLD}


def test_it_has_nothing_that_launchers_leave_out_of_their_copy(folder):
    folder.offer()
    folder.renew(lease_for(600), travels=True)
    assert not [p for p in folder.path.rglob("*") if p.is_symlink() or p.name.startswith(".")]


def test_a_release_says_nothing_of_another_image_or_when_it_is_damaged(folder):
    assert folder.read([CORE], "sha256:2") == {}
    (folder.path / "files" / digest(OLD)).write_bytes(b"torn")
    assert folder.read([CORE], IMAGE) == {}


def test_one_of_the_users_own_mods_is_not_written_over(tmp_path):
    (tmp_path / "run.sh").write_text("mine")
    with pytest.raises(AgentError, match="holds other files"):
        LiveFolder(tmp_path).settle(OPTIONS)
    assert (tmp_path / "run.sh").read_text() == "mine"


@pytest.mark.parametrize(
    ("served", "kept"),
    [
        (b"a\nB\nc\ne\nlater\n", True),
        (b"a\nb\nc\ne\n", False),
        (b"a\nB\nc\nd\ne\n", False),
    ],
)
def test_a_shared_file_must_still_have_the_releases_edits(served, kept):
    assert keeps_edits(b"a\nb\nc\nd\ne\n", b"a\nB\nc\ne\n", served) is kept
