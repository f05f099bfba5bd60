"""What a newcomer types is answered with what to type instead, and never with silence."""

import pytest

from tests.support import standin


@pytest.mark.parametrize("verb", ["check", "apply"])
def test_a_root_above_site_packages_is_put_right(lab, verb):
    box = lab.add()
    standin.write_patchset(lab.project, standin.HARMLESS)
    for root, hint in [
        (box.folder / "venv", f"Did you mean --root {box.site}?"),
        (box.folder, "--root takes its site-packages."),
    ]:
        assert hint in lab.run("patchset", verb, "harmless", "--root", root, expect=1).stderr


def test_an_empty_log_is_told_on_stderr(lab):
    lab.add()
    ended = lab.run("logs")
    assert (ended.stdout, ended.stderr) == ("", "box1: its log is empty\n")
    assert lab.run("logs", "-g", "x").stderr == "box1: no line of its log matches 'x'\n"


def test_a_dry_run_only_plans(lab):
    box = lab.add()
    lab.want(standin.HARMLESS)
    before = box.tree()
    assert lab.run("rollout", "--dry-run", "--json").outcomes == ["would-change"]
    assert box.tree() == before


def test_an_inventory_without_hosts_says_how_to_get_some(lab):
    lab.write_inventory()
    assert "sandbox up" in lab.run("hosts").stderr
