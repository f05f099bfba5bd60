"""Installs with links, mounts and files that are not the user's own."""

import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from sparkctl import api
from sparkctl.agent.sites import directory
from tests.faults import toy

LINKED = ("vllm/part_1.py", "vllm/part_doomed.py")


@pytest.fixture
def rig(make_rig):
    with make_rig() as rig:
        yield rig


@pytest.fixture
def machine(rig):
    return rig.machines[0]


@pytest.fixture
def cache(machine):
    """As uv's symlink mode leaves it. One file is changed by the releases, and one deleted."""
    cache = machine.folder / "cache"
    cache.mkdir()
    for file in (machine.site / path for path in LINKED):
        file.rename(cache / file.name)
        file.symlink_to(os.path.relpath(cache / file.name, file.parent))
    return cache


def test_a_symlink_comes_back_as_one(rig, machine, cache):
    stock = machine.tree()
    for mark in ("alpha", "bravo", "stock"):
        rig.roll_out(mark)
    assert machine.tree() == stock
    for to in (None, None, "stock"):
        assert api.rollback(rig.selection, to=to).exit_code == 0
    assert machine.tree() == stock


def test_a_symlink_whose_target_has_changed_or_gone_comes_back_as_a_file(rig, machine, cache):
    rig.roll_out("alpha")
    (cache / "part_1.py").write_text("other\n")
    (cache / "part_doomed.py").unlink()
    assert (api.rollback(rig.selection).exit_code, machine.serves()) == (0, "stock")
    assert not any((machine.site / path).is_symlink() for path in LINKED)


def test_a_reinstall_that_copies_ends_the_symlinks(rig, machine, cache):
    rig.roll_out("alpha")
    toy.build(machine.site)
    rig.roll_out("alpha")
    rig.roll_out("stock")
    assert not any((machine.site / path).is_symlink() for path in LINKED)


def test_bytecode_that_belongs_to_the_servers_user_stops_nothing(rig, machine, monkeypatch):
    class RootsFile(type(Path())):
        def unlink(self):
            raise PermissionError

    rig.roll_out("stock")
    stock = machine.tree()
    monkeypatch.setattr(directory, "_bytecode", lambda source: [RootsFile(source)])
    monkeypatch.setattr(machine.server, "_load", lambda source: "any")
    assert rig.roll_out("alpha").exit_code == 0
    assert api.rollback(rig.selection).exit_code == 0
    assert stock.items() <= machine.tree().items()


def test_a_plan_refuses_an_install_that_cant_be_written(rig, machine, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, _: Path(path) != machine.site / "vllm")
    toy.want(rig.project, "alpha")
    report = api.plan(rig.selection)
    assert report.exit_code == 1
    assert "can't write to" in report.hosts["rank0"].problems[0].message


def test_a_plan_refuses_a_file_that_is_mounted_over(rig, machine):
    file = machine.site / "vllm/part_1.py"
    if subprocess.run(["mount", "--bind", file, file], capture_output=True).returncode:
        pytest.skip("this user can't mount")
    try:
        toy.want(rig.project, "alpha")
        assert "another mount" in api.plan(rig.selection).hosts["rank0"].problems[0].message
    finally:
        subprocess.run(["umount", file], check=True)


def test_one_install_under_two_names_is_refused_by_both(rig, machine):
    path = rig.project / "inventory/hosts.yml"
    variables = yaml.safe_load(path.read_text())["all"]["hosts"]["rank0"]
    path.write_text(yaml.safe_dump({"all": {"hosts": {"one": variables, "two": variables}}}))
    report = rig.roll_out("alpha")
    assert (report.exit_code, machine.server.starts) == (1, [])
    assert "one and two are served from one install" in report.hosts["two"].problems[0].message


def test_a_secret_of_the_committed_release_stays_hidden_once_the_playbook_drops_it(rig, machine):
    toy.want(rig.project, "alpha", env={"STORE_TOKEN": "sesame"})
    api.rollout(rig.selection)
    module = machine.site / "vllm/_sparkctl_env.py"
    module.write_text(module.read_text().replace("os.environ.update", "print"))
    machine.server.log_tail = lambda _: ["signing in with sesame"]
    shown = [rig.roll_out("bravo"), api.rollback(rig.selection), api.logs(rig.selection)]
    assert ["<redacted>" in repr(each) and "sesame" not in repr(each) for each in shown] == [
        True
    ] * 3


def test_a_home_that_the_host_does_not_have_is_no_bug(rig):
    def with_variable(name):
        return replace(rig.selection, extra_vars=[f"{name}=~nobody-here/x"])

    toy.want(rig.project, "alpha")
    (problem,) = api.plan(with_variable("sparkctl_state_dir")).hosts["rank0"].problems
    assert problem.message == "sparkctl_state_dir, ~nobody-here/x, is in no known home"
    rig.selection = with_variable("vllm_cache_root")
    assert rig.roll_out("alpha", failing=True).hosts["rank0"].outcome == "rolled-back"
