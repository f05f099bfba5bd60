import json

import pytest
import yaml
from jsonschema import Draft202012Validator

from sparkctl.cli.schema import Kind
from sparkctl.starter.schemas import KINDS
from tests.starter.validation import complaints, validator
from tests.support.needs import CHECKOUT, reference_material

EDIT = "name: x, version: '1', edits: [{file: a.py, find: a, replace: b}]"


@pytest.mark.parametrize("kind", KINDS)
def test_each_is_a_valid_schema(kind):
    Draft202012Validator.check_schema(validator(kind).schema)


def test_the_command_prints_every_kind(project):
    assert tuple(kind.value for kind in Kind) == KINDS
    done = project.run("sparkctl", "schema", "playbook")
    assert json.loads(done.stdout) == validator("playbook").schema


@pytest.mark.parametrize(
    ("kind", "model", "key", "words"),
    [
        ("playbook", "Play", "serial", "Units in each wave"),
        ("patchset", "Edit", "find", "exactly once"),
        ("inventory", "Variables", "vllm_url", "as seen from the host"),
        ("inventory", "ProcessSettings", "command", "A line of shell"),
        ("variables", "SystemdSettings", "stop_timeout", "Seconds between"),
    ],
)
def test_docstrings_are_the_descriptions(kind, model, key, words):
    assert words in validator(kind).schema["$defs"][model]["properties"][key]["description"]


def test_the_bundled_patch_sets_fit():
    paths = list(CHECKOUT.glob("patchsets/*/patchset.yaml"))
    assert paths
    for path in paths:
        assert complaints("patchset", yaml.safe_load(path.read_bytes())) == [], path


def test_public_inventories_fit():
    paths = list(reference_material("inventories").rglob("*.yml"))
    assert paths
    for path in paths:
        kind = "variables" if "group_vars" in path.parts else "inventory"
        assert complaints(kind, yaml.safe_load(path.read_bytes())) == [], path


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("playbook", "- {hosts: [a, b], serial: [1, 25%], env: {A: 8, B: true}, checks: false}"),
        ("playbook", "- {hosts: a, confirm_timeout: '30', checks: {output: no, logs: }}"),
        ("playbook", "- {hosts: a, env: , patchsets: [a@1, {name: b, confirm: 'no'}]}"),
        ("variables", "{ansible_port: '22', ansible_become: 'yes', mine: [1]}"),
        ("variables", "{vllm_rank: '{{ n }}', vllm_start_order: '{{ o }}'}"),
        ("variables", "vllm_service: '{{ base }}'"),
        ("variables", "vllm_service: {kind: process, command: x, env: {A: 1}}"),
        ("inventory", "{all: {children: {lab: , b: {hosts: {'s[1:2]': }, vars: }}}}"),
        ("patchset", f"{{{EDIT}, confirm: [a, {{pattern: b, when_env: C}}]}}"),
    ],
)
def test_what_sparkctl_allows_is_not_underlined(kind, text):
    assert complaints(kind, yaml.safe_load(text)) == []


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("playbook", "hosts: lab"),
        ("playbook", "- {hosts: lab, patchset: [a]}"),
        ("playbook", "- {hosts: lab, on_failure: hlat}"),
        ("playbook", "- {hosts: lab, confirm_timeout: 0}"),
        ("playbook", "- {hosts: lab, checks: {health: {timeout: -1}}}"),
        ("playbook", "- {hosts: lab, checks: {health: {timeout: soon}}}"),
        ("variables", "ansible_port: 70000"),
        ("variables", "vllm_service: systemd"),
        ("variables", "vllm_service: {kind: systemd, unit: a, comand: x}"),
        ("inventory", "lab: {host: {a: }}"),
        ("inventory", "all: {children: {lab: {hosts: {a: {vllm_service: {kind: process}}}}}}"),
        ("patchset", "{name: x, version: 1.10, diff: a}"),
        ("patchset", f"{{{EDIT}, confrim: [a]}}"),
    ],
)
def test_a_mistake_is_underlined(kind, text):
    assert complaints(kind, yaml.safe_load(text))
