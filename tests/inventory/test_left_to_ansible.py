"""Vault, scripts and plugins, through the real ansible-core."""

import json
import sys
import textwrap
from pathlib import Path

import pytest

from sparkctl.errors import BadInput

SCRIPT = """
    #!/bin/sh
    echo '{"lab": ["b", "a"], "_meta": {"hostvars": {"a": {"rack": "r1"}, "b": {"rack": "r2"}}}}'
"""


@pytest.mark.slow
def test_a_script_and_a_plugin_that_builds_on_it(project):
    project.write("inventory/1-script", SCRIPT, executable=True)
    project.write("inventory/2.yml", "plugin: constructed\nkeyed_groups: [{key: rack, prefix: in}]")
    project.write("inventory/group_vars/lab.yml", "ansible_user: '{{ rack }}-admin'")
    project.write("inventory/examples/hosts", "not-live")
    inventory = project.load(extra=["ansible_port=23"])
    assert [(host.name, host.groups) for host in inventory.select("lab")] == [
        ("b", ("in_r2", "lab")),
        ("a", ("in_r1", "lab")),
    ]
    assert len(inventory.hosts) == 2
    endpoint = inventory.target(inventory.hosts["a"]).endpoint
    assert (endpoint.user, endpoint.port) == ("r1-admin", 23)


@pytest.mark.slow
def test_a_script_that_fails_is_not_an_empty_inventory(project):
    project.write("inventory/good", "box")
    project.write("inventory/script", "#!/bin/sh\necho no credit >&2; exit 1", executable=True)
    with pytest.raises(BadInput, match=r"(?s)could not read an inventory script.*no credit"):
        project.load()


@pytest.mark.slow
def test_vault_files_and_values(project, monkeypatch):
    project.write("password", "open sesame")
    project.write("inventory/group_vars/all.yml", "login: hunter2\n")
    project.write("key", "sk-123")
    encrypt = ("encrypt", "--vault-password-file=password", "inventory/group_vars/all.yml", "key")
    assert project.run("ansible-vault", *encrypt).returncode == 0
    key = textwrap.indent(Path("key").read_text(), "  ")
    variables = f"ansible_password: '{{{{ login }}}}'\nvllm_api_key: !vault |\n{key}"

    with pytest.raises(BadInput, match=r"(?s)all\.yml: ansible-vault.*VAULT_PASSWORD_FILE"):
        project.target(variables)

    monkeypatch.setenv("ANSIBLE_VAULT_PASSWORD_FILE", "password")
    inventory = project.load()
    target = inventory.target(inventory.hosts["box"])
    assert (target.endpoint.password, target.launch.api_key) == ("hunter2", "sk-123")
    assert "hunter2" not in json.dumps(inventory.shown_vars(inventory.hosts["box"]))


@pytest.fixture
def no_ansible(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))


@pytest.mark.usefixtures("no_ansible")
@pytest.mark.parametrize(
    ("text", "needs"),
    [
        (SCRIPT, "an inventory script needs ansible-inventory"),
        ("plugin: amazon.aws.aws_ec2", "an inventory plugin needs ansible-inventory"),
        ("$ANSIBLE_VAULT;1.1;AES256\n00", "vault-encrypted text needs ansible-vault"),
    ],
)
def test_without_ansible_the_error_says_so(project, text, needs):
    project.write("inventory/source", text, executable=True)
    with pytest.raises(BadInput, match=f"inventory/source: {needs}, which is not installed"):
        project.load()


@pytest.mark.usefixtures("no_ansible")
def test_an_encrypted_value_that_is_not_needed_is_not_opened(project):
    assert project.target("other: !vault |\n  $ANSIBLE_VAULT;1.1;AES256\n  00").name == "box"
