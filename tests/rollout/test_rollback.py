import shutil

import pytest

from sparkctl import api
from tests.support import standin
from tests.support.lab import CHECKS
from tests.support.standin import CACHE, marking

pytestmark = pytest.mark.slow
ALPHA, BRAVO = marking("alpha"), marking("bravo")


def problem(report):
    assert report.exit_code == 1
    return report.hosts["box1"].problems[0].message


def test_rollbacks_walk_back_to_stock_with_nothing_but_the_hosts_own_copy(lab):
    box = lab.add()
    stock = box.tree()
    lab.serve(ALPHA)
    alpha = box.tree()
    lab.serve(BRAVO)
    assert api.rollout(lab.selection, restart=True).hosts["box1"].outcome == "committed"
    shutil.rmtree(lab.project / "patchsets")
    (lab.project / "playbooks/site.yml").write_text("[broken")
    lab.run("rollback", "--hosts", "lab")
    assert (box.tree(), box.marks()) == (alpha, {"alpha"})
    lab.run("rollback", "--hosts", "lab")
    assert (box.tree(), box.marks()) == (stock, {"stock"})
    assert "none before" in lab.run("rollback", "--hosts", "lab", expect=1).stdout


def test_rollback_to_takes_any_release_in_the_history(lab):
    box = lab.add()
    lab.serve(ALPHA)
    lab.serve(BRAVO)
    bravo, alpha = api.history(lab.selection).found["box1"].releases
    assert (bravo.patchsets, alpha.checks[0].check) == (("bravo@1.0.0",), "health")
    assert "names no single release" in problem(api.rollback(lab.selection, to="nothing"))
    assert api.rollback(lab.selection, to=bravo.release).hosts["box1"].outcome == "unchanged"
    for to, marks in [("stock", "stock"), (alpha.release[:6], "alpha"), (None, "stock")]:
        assert api.rollback(lab.selection, to=to).exit_code == 0
        assert box.marks() == {marks}


def test_a_rollback_only_reports_regressions(lab):
    lab.add()
    lab.serve(CACHE)
    lab.serve(ALPHA, checks=CHECKS)
    report = api.rollback(lab.selection)
    assert report.exit_code == 0
    assert [each.check for each in report.hosts["box1"].checks if each.warning] == ["prefix_cache"]


def test_a_former_release_that_no_longer_starts_is_undone(lab):
    box = lab.add()
    needed = box.folder / "needed"
    needed.touch()
    lab.serve(
        standin.edit(
            "needy", standin.MARKED_FILES[0], 'MARK = "stock"', f"MARK = open('{needed}').name"
        )
    )
    lab.serve()
    needed.unlink()
    tree = box.tree()
    assert "FileNotFoundError" in problem(api.rollback(lab.selection))
    assert (box.tree(), box.marks()) == (tree, {"stock"})


def test_an_old_release_is_not_laid_over_a_file_that_has_changed_since(lab):
    box = lab.add()
    lab.serve(ALPHA)
    lab.serve()
    with (box.site / standin.MARKED_FILES[0]).open("a") as file:
        file.write("# newer\n")
    assert "+# newer" in problem(api.rollback(lab.selection))
    assert api.rollback(lab.selection, overwrite=True).exit_code == 0
    (copy,) = box.state_folder.glob("kept/**/*.py")
    assert (copy.read_text().endswith("# newer\n"), box.marks()) == (True, {"alpha"})


def test_a_release_of_another_build_is_refused(lab):
    box = lab.add()
    lab.serve(ALPHA)
    alpha = box.state()["history"][-1]["change"]["release"]["id"]
    shutil.rmtree(box.site)
    standin.build_site_packages(box.site, "0.30.0")
    assert "another build" in problem(api.rollback(lab.selection, to=alpha))
