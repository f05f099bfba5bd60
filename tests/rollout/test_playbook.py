from pathlib import Path

import pytest

from sparkctl import api
from sparkctl.project.playbook import Play
from sparkctl.project.selection import planned_units

SERVICE = {"kind": "process", "command": "vllm serve m"}


@pytest.fixture
def project(lab):
    groups = {"lab": {"hosts": {"s[1:3]": None}}, "prod": {"hosts": {"p1": None}}}
    lab.write(
        "inventory/hosts.yml", {"all": {"vars": {"vllm_service": SERVICE}, "children": groups}}
    )
    return lab


def units(lab, plays, **selection):
    lab.write("playbooks/site.yml", plays)
    found = planned_units(api.Selection(project=lab.project, **selection))
    return [[rank.name for rank in unit.ranks] for unit in found]


@pytest.mark.parametrize(
    ("serial", "sizes"),
    [
        (1, [1] * 10),
        (4, [4, 4, 2]),
        (0, [10]),
        ("25%", [2] * 5),
        ("1%", [1] * 10),
        ([1, "50%"], [1, 5, 4]),
        ([1, 2, 0], [1, 2, 7]),
    ],
)
def test_serial_means_what_it_does_in_ansible(serial, sizes):
    waves = list(Play(hosts="all", serial=serial).waves(range(10)))
    assert [len(wave) for wave in waves] == sizes
    assert [unit for wave in waves for unit in wave] == list(range(10))


def test_hosts_narrows_the_playbook(project):
    assert units(project, [{"hosts": "lab"}], hosts="s2,p1") == [["s2"]]
    assert units(project, [{"hosts": "prod"}, {"hosts": "lab:!s1"}]) == [["p1"], ["s2"], ["s3"]]


@pytest.mark.parametrize(
    ("plays", "hosts", "told"),
    [
        ([{"hosts": "lab"}, {"hosts": "s2"}], None, "two plays match s2"),
        ([{"hosts": "lab"}], "p1", "no play"),
        ([{"hosts": "lab"}], "lab:!prdo", "prdo"),
        ([{"hosts": "lab"}], ",", "empty"),
        ([{"hosts": "lbb"}], None, "lbb"),
        ([{"hosts": "lab", "serail": 2}], None, "serial"),
        ([{"hosts": "lab", "serial": -1}], None, "serial"),
        ([{"hosts": "lab", "patchsets": ["no-such"]}], None, "no-such"),
        ([{"hosts": "lab", "patchsets": ["kv-group-size@9.9"]}], None, "9.9"),
        ([{"hosts": "lab", "patchsets": ["kv-group-size"] * 2}], None, "twice"),
        ([{"hosts": "lab", "env": {"LD_PRELOAD": "x"}}], None, "LD_PRELOAD"),
    ],
)
def test_a_bad_playbook_or_pattern_is_bad_input(project, plays, hosts, told):
    with pytest.raises(api.BadInput, match=told):
        units(project, plays, hosts=hosts)


def test_a_host_in_the_playbooks_place_is_told_where_it_goes(project):
    with pytest.raises(api.BadInput, match="no playbook s1\nHosts go after --hosts"):
        units(project, [{"hosts": "lab"}], playbook=Path("s1"))


def test_a_host_without_a_service_is_found_before_any_is_contacted(lab):
    lab.write("inventory/hosts.yml", {"lab": {"hosts": {"box": {"ansible_connection": "local"}}}})
    lab.want()
    assert "vllm_service" in lab.run("rollout", expect=2).stderr
