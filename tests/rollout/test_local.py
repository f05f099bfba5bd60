"""`patchset apply` and `revert`."""

import json

import pytest

from sparkctl.commands import local
from sparkctl.errors import Refused
from sparkctl.patching import load_patchset
from tests.support import standin
from tests.support.lab import snapshot
from tests.support.standin import HARMLESS, marking

MARKED = standin.MARKED_FILES[0]
ON_TOP = standin.edit("on-top", MARKED, 'MARK = "alpha"\n', 'MARK = "omega"\n')


@pytest.fixture
def root(tmp_path):
    return standin.build_site_packages(tmp_path / "site")


@pytest.fixture
def apply(tmp_path, root):
    def apply(*patchsets, **options):
        loaded = [load_patchset(standin.write_patchset(tmp_path, each)) for each in patchsets]
        return local.apply(root, loaded, **options)

    return apply


def test_apply_adds_to_what_is_applied_and_revert_restores_pristine(lab, root):
    before = snapshot(root)
    lab.want(marking("alpha"), ON_TOP)
    for name in ("alpha", "on-top"):
        checked = json.loads(lab.run("patchset", "check", name, "--root", root, "--json").stdout)
        assert [(key, each["state"]) for key, each in checked["patchsets"].items()] == [
            (name, "applies")
        ]
        lab.run("patchset", "apply", name, "--root", root)
    assert 'MARK = "omega"' in (root / MARKED).read_text()
    assert "Restored 3 files" in lab.run("patchset", "revert", "--root", root).stdout
    assert snapshot(root) == before


def test_applying_twice_changes_nothing_and_a_new_version_replaces_the_old(root, apply):
    apply(marking("alpha", "marks"))
    once = snapshot(root)
    assert (apply(marking("alpha", "marks"))[1].files, snapshot(root)) == ([], once)
    apply(marking("bravo", "marks"))
    assert 'MARK = "bravo"' in (root / MARKED).read_text()


def test_a_conflict_leaves_no_trace(root, apply):
    before = snapshot(root)
    assert apply(HARMLESS, ON_TOP)[0].refused
    assert (local.revert(root).files, snapshot(root)) == ([], before)


def test_a_hand_edit_is_never_lost(root, apply):
    stock = (root / MARKED).read_text()
    apply(marking("alpha"))
    (root / MARKED).write_text("mine\n")
    for change in (lambda: apply(HARMLESS), lambda: local.revert(root)):
        with pytest.raises(Refused, match=r"\+mine"):
            change()
    copies = root / local.revert(root, overwrite=True).copies
    assert ((root / MARKED).read_text(), (copies / MARKED).read_text()) == (stock, "mine\n")
