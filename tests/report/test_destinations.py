"""The files of `--report` and `--textfile`."""

import os
import stat

import pytest

from sparkctl.errors import BadInput, Refused
from sparkctl.report.files import PAGE, TEXTFILE, Destination


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("missing/page.html", "its folder does not exist"),
        ("folder", "not a regular file"),
        ("pipe", "not a regular file"),
        ("site.yml", "would overwrite a file that sparkctl did not write"),
        ("site.yml/page.html", "Not a directory"),
        ("x" * 300 + ".html", "File name too long"),
    ],
)
def test_a_path_that_will_not_do_is_refused_at_once(tmp_path, name, complaint):
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "site.yml").write_text("- hosts: lab\n")
    with pytest.raises(BadInput, match=complaint):
        Destination(tmp_path / name, PAGE)
    assert sorted(os.listdir(tmp_path)) == ["folder", "pipe", "site.yml"]


def test_it_is_refused_before_any_host_is_contacted(lab):
    box = lab.add()
    lab.want()
    assert "--report a/b.html" in lab.run("rollout", "--report", "a/b.html", expect=2).stderr
    assert not (box.folder / "state").exists()
    assert not (lab.project / ".sparkctl").exists()


def test_a_reader_never_sees_a_file_change_under_it(tmp_path):
    path = tmp_path / "vllm.prom"
    path.write_text("old")
    with path.open() as reader:
        Destination(path, TEXTFILE).write("new")
        assert (reader.read(), path.read_text()) == ("old", "new")
    assert os.listdir(tmp_path) == ["vllm.prom"]


def test_a_page_of_ours_is_replaced_through_a_link_and_keeps_its_mode(tmp_path):
    real, link = tmp_path / "real", tmp_path / "latest"
    real.write_text("<!doctype html>old")
    real.chmod(0o644)
    link.symlink_to(real)
    Destination(link, PAGE).write("new")
    assert (link.is_symlink(), real.read_text()) == (True, "new")
    assert stat.S_IMODE(real.stat().st_mode) == 0o640


@pytest.mark.parametrize("umask", [0o022, 0o077])
@pytest.mark.parametrize(("kind", "mode"), [(PAGE, 0o600), (TEXTFILE, 0o644)])
def test_a_page_is_private_and_a_textfile_public(tmp_path, kind, mode, umask):
    former = os.umask(umask)
    try:
        Destination(tmp_path / "out", kind).write("text")
    finally:
        os.umask(former)
    assert stat.S_IMODE((tmp_path / "out").stat().st_mode) == mode


def test_a_folder_that_goes_away_meanwhile_is_named(tmp_path):
    destination = Destination(tmp_path / "page.html", PAGE)
    tmp_path.rmdir()
    with pytest.raises(Refused, match="can't be written: No such file"):
        destination.write("text")


@pytest.mark.slow
def test_a_page_that_is_lost_does_not_turn_a_commit_into_a_failure(lab):
    lab.add()
    (lab.project / "out").mkdir()
    lab.want(after_commit=f"rmdir {lab.project / 'out'}")
    assert "warning: --report out/a.html" in lab.run("rollout", "--report", "out/a.html").stderr
