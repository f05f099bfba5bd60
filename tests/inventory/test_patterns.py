import pytest

from sparkctl.errors import BadInput


@pytest.fixture
def inventory(project):
    project.write("inventory/hosts", "[lab]\ns[1:4]\n[prod]\ns4\np1\nfe80::1\n[spare]\n")
    return project.load()


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("prod:lab", "s4 p1 fe80::1 s1 s2 s3"),
        ("!prod:lab", "s1 s2 s3"),
        ("lab,&prod", "s4"),
        ("!lab", "p1 fe80::1"),
        ("lab:!spare", "s1 s2 s3 s4"),
        ("lab[1:2]:lab[-1]", "s2 s3 s4"),
        ("s?:!~s[12]", "s3 s4"),
        ("fe80::1", "fe80::1"),
        ("p1,", "p1"),
        ("@retry", "s3 p1"),
    ],
)
def test_selection(project, inventory, pattern, names):
    project.write("retry", "s3\r\np1\r\n")
    assert [host.name for host in inventory.select(pattern)] == names.split()


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (",", "is empty"),
        ("", "is empty"),
        (" : ", "is empty"),
        ("@blank", "is empty"),
        ("lab:!prdo", "no host or group matches 'prdo'\nDid you mean 'prod'?"),
        ("me@box", "end it with a comma: me@box,"),
        ("lab:&x*", "no host or group matches 'x*'"),
        ("lab:!", "no host or group matches ''"),
        ("lab:!lab[7]", "no host matches 'lab[7]'"),
        ("lab[9:]", "no host matches"),
        ("lab[3:0]", "no host matches"),
        ("~(", "not a valid regular expression"),
        ("spare", "leaves no hosts"),
        ("lab:!all", "leaves no hosts"),
    ],
)
def test_a_slip_never_widens_the_selection(project, inventory, pattern, message):
    project.write("blank", "\n")
    with pytest.raises(BadInput) as caught:
        inventory.select(pattern)
    assert message in str(caught.value)


def test_localhost_exists_only_when_named(inventory):
    [host] = inventory.select("localhost")
    assert inventory.target(host).endpoint.connection == "local"
    assert host not in inventory.select("all")
