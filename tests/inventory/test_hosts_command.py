import json

import pytest


def test_json_is_in_order_with_variables_as_written(project):
    project.write("inventory/hosts", "[lab]\nb x='{{ not_set }}'\na:2222\nc\n[top:children]\nlab")
    done = project.run("sparkctl", "hosts", "--limit", "lab:!c", "--json")
    assert list(json.loads(done.stdout)["hosts"].items()) == [
        ("b", {"groups": ["lab", "top"], "vars": {"x": "{{ not_set }}"}}),
        ("a", {"groups": ["lab", "top"], "vars": {"ansible_port": 2222}}),
    ]


def test_a_host_list_needs_no_inventory(project):
    done = project.run("sparkctl", "hosts", "--hosts", "me@box:23,", "-e", "vllm_cluster=\x1b[2J")
    assert done.stdout.splitlines()[1].split()[:4] == ["me@box", "me@box:23", "-", r"\x1b[2J"]


@pytest.mark.parametrize(
    ("command", "pattern", "message"),
    [("hosts", "", "is empty"), ("plan", ",", "is empty"), ("plan", "lab:!prdo", "'prod'?")],
)
def test_a_slip_in_a_pattern_is_exit_2(project, command, pattern, message):
    project.write("inventory/hosts", "[lab]\nbox ansible_connection=local\n[prod]\nbox")
    project.write("playbooks/site.yml", "- hosts: lab")
    done = project.run("sparkctl", command, "--limit", pattern)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_an_ascii_terminal_gets_accents_spelt_out(project, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    project.write("inventory/hosts", "café")
    assert project.run("sparkctl", "hosts").stdout.splitlines()[1].startswith(r"caf\xe9")


def shown(project, variables):
    project.write("inventory/hosts", "box")
    project.write("inventory/host_vars/box", variables)
    inventory = project.load()
    return inventory.shown_vars(inventory.hosts["box"])


@pytest.mark.parametrize(
    "variables",
    [
        "ansible_password: hunter2",
        "ansible_ssh_pass: 20252025",
        "ansible_become_pass: !unsafe '{{hunter2}}'",
        "vllm_api_key: hunter2",
        "vllm_api_key: 'hunter2-{{ inventory_hostname }}'",
        "vllm_api_key: \"{{ lookup('env', 'KEY') | default('hunter2', true) }}\"",
        "vllm_api_key: \"{{ lookup('env', 'KEY', default='hunter2') }}\"",
        "{vllm_api_key: '{{ a }}', a: '{{ b.c }}', b: {c: hunter2}}",
        "vllm_service: {command: vllm serve --api-key hunter2}",
        "vllm_service: {command: 'vllm serve {{ model }} --api-key=hunter2'}",
        "vllm_service: {command: HF_TOKEN=hunter2 vllm serve}",
        "{vllm_service: {command: 'vllm serve --api-key {{ k }}'}, k: hunter2}",
        "vllm_service: {env: {VLLM_API_KEY: hunter2}}",
        "arguments: [--api-key, hunter2]",
        "proxy: http://me:hunter2@proxy:3128",
        "other: !vault hunter2",
    ],
)
def test_secrets_are_not_shown(project, variables):
    text = json.dumps(shown(project, variables))
    assert "<redacted>" in text
    assert "hunter2" not in text
    assert "2025" not in text


def test_what_is_no_secret_is_shown_as_written(project):
    variables = {
        "vllm_api_key": "{{ lookup('env', 'VLLM_API_KEY') | default('') }}",
        "ansible_password": "<PASSWORD>",
        "ansible_private_key_file": "~/.ssh/id_ed25519",
        "command": "vllm serve --api-key {{ vllm_api_key }} --port 8000",
        "quoted": "vllm serve --api-key '{{ vllm_api_key }}' --port 8000",
        "max_tokens": 8,
        "bypass": "x",
    }
    assert shown(project, json.dumps(variables)) == variables


def test_infinity_does_not_break_the_json(project):
    assert shown(project, "limit: .inf") == {"limit": "inf"}
