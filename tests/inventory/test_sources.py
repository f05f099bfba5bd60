import os
from pathlib import Path

import pytest

from sparkctl.errors import BadInput
from sparkctl.inventory import is_host_list

INI = "[lab]\nspark[1:2] owner=Zoë\n[lab:vars]\nansible_port=2222\n"
YAML = "lab:\n  hosts:\n    spark[1:2]: {owner: Zoë}\n  vars:\n    ansible_port: 2222\n"
JSON = '{\n\t"lab": {"hosts": {"spark[1:2]": {"owner": "Zoë"}}, "vars": {"ansible_port": 2222}}}'


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("name", "text"),
    [("h.ini", INI), ("h", INI), ("h.yml", INI), ("h.yaml", YAML), ("h", YAML), ("h.json", JSON)],
    ids=lambda value: value[:6],
)
def test_each_format_as_windows_saves_it(project, name, text, encoding):
    Path(name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    os.chmod(name, 0o755)
    found = {host.name: (host.groups, host.vars) for host in project.load(name).select("all")}
    expected = (("lab",), {"owner": "Zoë", "ansible_port": 2222})
    assert found == {"spark1": expected, "spark2": expected}


def test_a_folder_leaves_out_examples_and_clutter(project):
    for name in ("b.ini", "a/c", ".hidden", "x.bak", "x~", "x.md", "examples/x", "x.ini.example"):
        project.write(f"inventory/{name}", "from-" + name.replace("/", "-"))
    assert list(project.load().hosts) == ["from-a-c", "from-b.ini"]
    assert list(project.load("inventory/examples/x").hosts) == ["from-examples-x"]


def test_the_default_is_the_environment_then_ansible_cfg_then_the_folder(project, monkeypatch):
    for name in ("inventory/hosts", "one", "two", "three"):
        project.write(name, os.path.basename(name))
    assert list(project.load().hosts) == ["hosts"]
    project.write("ansible.cfg", "[defaults]\ninventory = one, ./two ; both\n")
    assert list(project.load().hosts) == ["one", "two"]
    monkeypatch.setenv("ANSIBLE_INVENTORY", "three")
    assert list(project.load().hosts) == ["three"]
    assert list(project.load("one").hosts) == ["one"]


def test_a_projects_inventory_outranks_the_one_for_all_of_a_users_work(project):
    project.write("home/.ansible.cfg", "[defaults]\ninventory = everything\n")
    project.write("home/everything", "production")
    assert list(project.load().hosts) == ["production"]
    project.write("inventory/hosts", "mine")
    assert list(project.load().hosts) == ["mine"]


def test_ansible_cfg_in_a_folder_open_to_all_is_not_trusted(project):
    project.write("inventory/hosts", "mine")
    project.write("ansible.cfg", "[defaults]\ninventory = theirs\n")
    os.chmod(".", 0o777)
    assert list(project.load().hosts) == ["mine"]


def test_variables_follow_ansibles_precedence(project):
    project.write(
        "inventory/hosts", "[lab]\nbox a=5 b=5 c=5\n[lab:vars]\ne=2\nf=2\n[all:vars]\nf=1\ng=1"
    )
    project.write("inventory/group_vars/all.yml", "{d: 3, e: 3}")
    project.write("playbooks/group_vars/lab/main.yml", "{c: 4, d: 4}")
    project.write("inventory/host_vars/box", "{a: 6, b: 6}")
    variables = project.load(extra=["{a: 7}"]).hosts["box"].vars
    assert [variables[name] for name in "abcdefg"] == [7, 6, 5, 4, 3, 2, 1]


MISTAKES = [
    ("h.ini", "[lab]\na\n[lba:vars]\nx=1", "h.ini:3: there is no group 'lba'\nDid you mean 'lab'"),
    ("h.ini", "[lab]\n[top:children]\nlabb", "h.ini:3: there is no group 'labb'"),
    ("h.ini", "[lab:var]", "h.ini:1: unknown kind of section :var\nDid you mean 'vars'"),
    ("h.ini", "[my lab]", "h.ini:1: not a valid section heading"),
    ("h.ini", "[lab\na", "h.ini:1: unbalanced brackets"),
    ("h.ini", "a x=two words", "h.ini:1: expected name=value"),
    ("h.ini", "a x='open", "h.ini:1: no closing quotation"),
    ("h.ini", "[lab]\na\nansible_user=me", "h.ini:3: a variable stands where a host should"),
    ("h.ini", "[all:vars]\nx=1\nx=2", "h.ini:3: duplicate key 'x'"),
    ("h.ini", "[a:children]\nb\n[b:children]\na", "contains itself"),
    ("h.ini", "s[9:1]", "runs backwards"),
    ("h.ini", "s[1-4]", "[1-4] is not a range"),
    ("h.ini", "s[1:4:0]", "is not a range"),
    ("h.ini", "s[01:100]", "same number of digits"),
    ("h.ini", "s[0:99999999999]", "limit of 10,000 hosts"),
    ("h.ini", "s[0:999][0:999][0:999]", "limit of 10,000 hosts"),
    ("h.ini", "a[1:6000]\nb[1:6000]", "h.ini:2: past the limit of 10,000 hosts"),
    ("h.ini", "box:ssh", "not a host name"),
    ("h.ini", "a\u200bb", "invisible character"),
    ("h.ini", "[all:vars]\nansible_group_priority=high", "h.ini:2: ansible_group_priority"),
    ("h.yml", "lab:\n  host:\n    a:", "h.yml:2: unknown key 'host' in the group 'lab'\nDid you"),
    ("h.yml", "lab:\n  hosts:\n  - a", "h.yml:2: lab.hosts should be a mapping"),
    ("h.yml", "lab:\n  hosts:\n    a\n    b", "h.yml:2: lab.hosts should be a mapping"),
    ("h.yml", "lab:\n  hosts:\n    a: 10.0.0.1", "h.yml:3: the host 'a' should hold a mapping"),
    ("h.yml", "lab:\n  hosts:\n    a: {x: 1}\n    a:", "h.yml:4: duplicate key 'a'"),
    ("h.yml", "lab:\n  hosts:\n    a:\n    vars: {x: 1}", "h.yml:4: 'vars' stands where a host"),
    ("h.yml", "- hosts: lab", "h.yml:1: an inventory is a mapping of groups"),
    ("h", "lab:\n\thosts:", "h:2: not valid YAML"),
    ("h.py", "#!/usr/bin/env python3\n", "chmod +x h.py"),
    ("group_vars/all", "x=1", "group_vars/all:1: should be a mapping of variables"),
    ("ansible.cfg", "[defaults]\na=1\na=2", "ansible.cfg:3: not a valid Ansible configuration"),
]


@pytest.mark.parametrize(("name", "text", "message"), MISTAKES)
def test_a_mistake_is_refused_with_its_place(project, name, text, message):
    project.write("good", "box")
    project.write(name, text)
    with pytest.raises(BadInput) as caught:
        project.load(name if name.startswith("h") else "good")
    assert message in str(caught.value)


def test_one_unreadable_source_is_not_passed_over(project):
    project.write("good", "box")
    with pytest.raises(BadInput, match="gone: no such file"):
        project.load("good", "gone")
    with pytest.raises(BadInput, match="there is no inventory"):
        project.load()
    with pytest.raises(BadInput, match="expected name=value"):
        project.load("good", extra=["vars.yml"])


def test_a_folder_that_links_to_itself_is_refused(project):
    project.write("inventory/hosts", "box")
    os.symlink(".", "inventory/loop")
    with pytest.raises(BadInput, match="a link leads back"):
        project.load()


def test_a_list_of_hosts_is_told_from_a_pattern(project):
    def lists():
        given = (None, ",", "box", "box,", "me@box,", "me@a,me@b", "me@a,lab", "a,!b", "@file,")
        return [hosts for hosts in given if is_host_list(hosts, (), Path())]

    project.write("inventory/examples/x.yml", YAML)
    assert lists() == ["box,", "me@box,", "me@a,me@b", "me@a,lab"]
    project.write("inventory/hosts", "box")
    assert lists() == ["me@box,", "me@a,me@b"]
    assert not is_host_list("me@box,", ["inventory/hosts"], Path())
