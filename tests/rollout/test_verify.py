"""`verify` and `status` tell what has happened to a host, and a rollout mends it."""

import os
import shutil
import time

import pytest

from sparkctl import api
from tests.support import standin
from tests.support.lab import CHECKS, snapshot
from tests.support.standin import HARMLESS, marking

pytestmark = pytest.mark.slow
ALPHA = marking("alpha")
MARKED = standin.MARKED_FILES[0]


def failures(lab):
    report = api.verify(lab.selection)
    failed = {each.check: each.summary for each in report.hosts["box1"].checks if each.blocking}
    assert report.exit_code == (1 if failed else 0)
    return failed


def test_verify_passes_and_changes_nothing(lab):
    box = lab.add()
    lab.serve(ALPHA, HARMLESS, checks=CHECKS)
    before = box.pid(), box.tree(), box.state(), snapshot(box.state_folder).keys()
    assert "harmless engaged" in lab.run("verify").stdout
    assert (box.pid(), box.tree(), box.state(), snapshot(box.state_folder).keys()) == before
    assert lab.run("status").stdout.split()[-4:] == [
        "healthy",
        "intact",
        "alpha@1.0.0",
        "harmless@1.0.0",
    ]


def test_a_release_that_is_not_the_playbooks_fails(lab):
    lab.add()
    lab.serve()
    lab.want(ALPHA)
    assert MARKED in failures(lab)["files"]


def test_a_server_that_is_down_fails(lab):
    box = lab.add()
    lab.serve(ALPHA)
    box.kill_server()
    assert "down" in failures(lab)["process"]
    assert api.status(lab.selection).found["box1"].healthy is False


def test_verify_compares_with_the_evidence_of_the_commit(lab):
    box = lab.add()
    lab.serve(checks=CHECKS)
    box.variables["vllm_service"]["env"]["STANDIN_CACHE"] = "half"
    lab.write_inventory()
    _start_behind_sparkctls_back(lab, box)
    assert "before" in failures(lab)["prefix_cache"]


def test_a_server_older_than_its_files_fails_and_is_restarted(lab):
    box = lab.add()
    lab.serve(ALPHA)
    _start_behind_sparkctls_back(lab, box)
    assert not failures(lab)
    os.utime(box.site / MARKED, (time.time() + 60,) * 2)
    assert "started before" in failures(lab)["process"]
    assert api.rollout(lab.selection).hosts["box1"].outcome == "committed"
    assert not failures(lab)


def test_drift_is_shown_and_overwritten_only_on_request(lab):
    box = lab.add()
    lab.serve(ALPHA)
    tree, pid = box.tree(), box.pid()
    with (box.site / MARKED).open("a") as file:
        file.write("# by hand\n")
    assert MARKED in failures(lab)["files"]
    assert api.status(lab.selection).found["box1"].drift == [MARKED]
    shown = lab.run("rollout", "--yes", expect=1).stdout
    assert ("+# by hand" in shown, "--overwrite" in shown, box.pid()) == (True, True, pid)
    lab.run("rollout", "--overwrite")
    (copy,) = box.state_folder.glob(f"kept/*/{MARKED}")
    assert (box.tree(), copy.read_text().endswith("# by hand\n")) == (tree, True)


@pytest.mark.parametrize(("version", "told"), [("0.29.0", "gone"), ("0.30.0", "installed over")])
def test_after_a_reinstall_or_an_upgrade_the_new_files_are_pristine(lab, version, told):
    box = lab.add()
    lab.serve(ALPHA)
    shutil.rmtree(box.site)
    fresh = snapshot(standin.build_site_packages(box.site, version))
    assert told in failures(lab)["files"]
    assert api.rollout(lab.selection, no_way_back=version != "0.29.0").exit_code == 0
    assert (box.marks(), failures(lab)) == ({"alpha"}, {})
    assert api.rollback(lab.selection).exit_code == 0
    assert box.tree() == fresh


def _start_behind_sparkctls_back(lab, box):
    from sparkctl.agent.services import make_service
    from sparkctl.project.selection import planned_units

    service = make_service(planned_units(lab.selection)[0].ranks[0].launch, box.state_folder)
    service.stop()
    service.start()
    box.marks()
