import json
import os
import re
from pathlib import Path

import pytest
import yaml

from sparkctl.errors import Refused
from sparkctl.project.selection import Selection, planned_units, served_units
from sparkctl.starter.project import start_project
from tests.starter.validation import complaints, validator


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_a_new_project_works_and_names_no_host(project, monkeypatch):
    done = project.run("sparkctl", "init", "my lab/[one]")
    assert "cd 'my lab/[one]'" in done.stdout
    monkeypatch.chdir("my lab/[one]")
    assert all(map(os.path.isdir, ("inventory", "playbooks", "patchsets")))
    assert project.load().hosts == {}
    [unit] = served_units(Selection(hosts="me@box,"), whole=True)
    assert (unit.ranks[0].name, len(unit.play.patchsets), unit.play.env) == ("me@box", 0, {})


def test_the_lines_that_are_commented_out_work(project):
    start_project(Path())
    for path in map(Path, ("inventory/hosts.yml", "playbooks/site.yml")):
        path.write_text(re.sub(r"(?m)^( +)# ", r"\1", path.read_text()))
    [unit] = planned_units(Selection())
    assert (unit.ranks[0].endpoint.user, unit.play.model) == ("me", "Qwen/Qwen3-8B")
    assert unit.play.env == {"VLLM_LOGGING_LEVEL": "DEBUG"}


def test_editors_are_led_to_schemas_that_the_files_fit(project):
    start_project(Path())
    for kind, name in {
        "inventory": "inventory/hosts.yml",
        "playbook": "playbooks/site.yml",
    }.items():
        text = Path(name).read_text()
        schema = Path(name).parent / re.match(r"# yaml-language-server: \$schema=(.*)", text)[1]
        assert json.loads(schema.read_text()) == validator(kind).schema
        assert complaints(kind, yaml.safe_load(text)) == []
    wired = json.loads(Path(".vscode/settings.json").read_text())["yaml.schemas"]
    assert set(map(Path, wired)) == set(Path(".schemas").iterdir())


def test_nothing_is_overwritten(project):
    first = start_project(Path())
    for name in first.written:
        Path(name).write_text("# mine")
    before = contents()
    done = json.loads(project.run("sparkctl", "init", "--json").stdout)
    assert (done["written"], done["kept"], contents()) == ([], first.written, before)


def test_a_broken_link_is_not_written_through(project):
    os.symlink("elsewhere", ".gitignore")
    assert ".gitignore" in start_project(Path()).kept
    assert not os.path.exists("elsewhere")


@pytest.mark.parametrize("name", ["inventory", "inventory.ini", "inventory/production"])
def test_an_ansible_project_keeps_its_inventory_and_playbook(project, name):
    project.write(name, "box")
    project.write("playbooks/site.yaml", "- {hosts: box, serial: 7}")
    assert start_project(Path()).kept == ["inventory/hosts.yml", "playbooks/site.yml"]
    [unit] = served_units(Selection(), whole=True)
    assert (unit.ranks[0].name, *unit.play.serial) == ("box", "7")


def test_a_file_in_the_way_is_named(project):
    project.write("lab", "a file")
    with pytest.raises(Refused, match="a file is in the way"):
        start_project(Path("lab"))
