"""sparkctl beside the real Ansible. Nothing here connects to a host."""

import json
import os
import random
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.version import Version

from sparkctl.errors import BadInput
from sparkctl.inventory import load_inventory
from tests.inventory.generated import write_case
from tests.support.needs import reference_material

CASES = int(os.environ.get("SPARKCTL_TEST_INVENTORIES", "60"))


def described(inventory):
    return {
        name: {"groups": list(host.groups), "vars": dict(host.vars)}
        for name, host in inventory.hosts.items()
    }


def selected(inventory, pattern):
    try:
        return [host.name for host in inventory.select(pattern, allow_empty=True)]
    except BadInput:
        return None


def from_listing(listing):
    """The output of `ansible-inventory --list`, in the shape of `sparkctl hosts --json`."""
    hostvars, groups = listing.pop("_meta")["hostvars"], {}

    def visit(name, above):
        for host in listing.get(name, {}).get("hosts", ()):
            groups.setdefault(host, set()).update(above)
        for child in listing.get(name, {}).get("children", ()):
            visit(child, {*above, child})

    visit("all", set())
    return {h: {"groups": sorted(groups[h]), "vars": hostvars.get(h, {})} for h in groups}


def test_public_inventories_read_as_ansible_read_them(project):
    listings = sorted(reference_material("inventories").rglob("*.expected.json"))
    assert listings
    for path in listings:
        inventory = project.load(str(path).removesuffix(".expected.json"))
        assert described(inventory) == from_listing(json.loads(path.read_text())), path.name


@pytest.mark.slow
@pytest.mark.parametrize("hash_behaviour", ["replace", "merge"])
def test_random_inventories_and_patterns(project, tmp_path, monkeypatch, hash_behaviour):
    monkeypatch.setenv("ANSIBLE_HASH_BEHAVIOUR", hash_behaviour)
    if Version(version("ansible-core")) < Version("2.19"):  # it passed over a folder's *.ini
        monkeypatch.setenv(
            "ANSIBLE_INVENTORY_IGNORE", ".pyc,.swp,.bak,~,.md,.txt,.orig,.cfg,.retry"
        )
    seeds = range(CASES) if hash_behaviour == "replace" else range(CASES, CASES + CASES // 4)
    cases = [write_case(random.Random(seed), tmp_path / str(seed)) for seed in seeds]
    output = subprocess.check_output(
        [sys.executable, Path(__file__).with_name("ask_ansible.py")],
        input=json.dumps(cases).encode(),
        env={**os.environ, "ANSIBLE_HOST_PATTERN_MISMATCH": "error"},
        stderr=subprocess.PIPE,
    )
    for case, answer in zip(cases, json.loads(output), strict=True):
        inventory = load_inventory(case["sources"], Path(case["project"]))
        assert described(inventory) == answer["hosts"], case["sources"]
        for pattern, expected in answer["selected"].items():
            ours = selected(inventory, pattern)
            if ours is None and expected is not None:
                # Ansible lets a subscript pick nothing; sparkctl refuses that term too.
                with pytest.raises(BadInput, match="no host matches"):
                    inventory.select(pattern)
            else:
                assert ours == expected, (case["sources"], pattern)


@pytest.mark.slow
def test_the_command_lines_agree(project, tmp_path):
    case = write_case(random.Random(1), tmp_path)
    project.write("more.yml", "b: {from: file}")
    arguments = [f"--inventory={source}" for source in case["sources"]]
    arguments += ["-e", "a=1 d='two words' e={{ a | default(1) }}", "-e@more.yml", '-e{"f": [1]}']
    ours = json.loads(project.run("sparkctl", "hosts", "--json", *arguments).stdout)["hosts"]
    theirs = project.run("ansible-inventory", "--list", "--playbook-dir=playbooks", *arguments)
    assert len(ours) > 3
    assert ours == from_listing(json.loads(theirs.stdout))

    pattern = "all[1:]:!all[-1]"
    ours = json.loads(project.run("sparkctl", "hosts", "--json", pattern, *arguments).stdout)
    theirs = project.run("ansible", "--list-hosts", pattern, *arguments)
    assert list(ours["hosts"]) == theirs.stdout.split()[2:]
