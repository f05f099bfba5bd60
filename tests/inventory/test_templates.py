import json

import pytest

from sparkctl.errors import BadInput

VARIABLES = """
    port: 8000
    next: "{{ port + 1 }}"
    ips: {0: a, 1: "{{ inventory_hostname_short }}"}
    broken: "{{ not_set }}"
    loop: "{{ vllm_python }}"
    raw: !unsafe "{{ port }}"
    net: {overlay: vxlan}
"""
RENDERINGS = {
    "{{ lookup('env', 'SPARKCTL_SET') }}": "{{ port }}",
    "{{ lookup('ansible.builtin.env', 'SPARKCTL_UNSET') | default('x', true) }}": "x",
    "{{ lookup('env', 'SPARKCTL_UNSET', default='y') }}": "y",
    "{{ lookup('file', 'key.txt') }}": "from a file",
    "{{ next }}/{{ ips[1] }}": "8001/box",
    "{{ broken | default('forgiven') }}": "forgiven",
    "{{ not_set.a.b | default('deep') }}": "deep",
    "{{ hostvars[groups['lab'][0]].next }}": "8001",
    "{{ groups.lab | map('extract', hostvars, 'port') | join(',') }}": "8000",
    "{% if 'lab' in group_names %}in{% else %}out{% endif %}": "in",
    "{{ ('yes' | bool) | ternary('a b', 'c') | quote }}": "'a b'",
    r"{{ inventory_hostname | regex_replace('^(\w+)\..*', '\1-ib') }}": "box-ib",
    "{{ inventory_dir | basename }}": "inventory",
    "{{ net.overlay }}": "vxlan",
    "{{ raw }}": "{{ port }}",
}


@pytest.fixture
def render(project, monkeypatch):
    monkeypatch.setenv("SPARKCTL_SET", "{{ port }}")
    project.write("key.txt", "from a file\n")

    def rendered(template):
        variables = f"{VARIABLES}    vllm_python: {json.dumps(template)}"
        return project.target(variables, "box.example.com").launch.vllm_python

    return rendered


@pytest.mark.parametrize(("template", "expected"), RENDERINGS.items())
def test_rendering(render, template, expected):
    assert render(template) == expected


@pytest.mark.slow
def test_ansible_renders_these_alike(project, render):
    render("x")
    numbered = {f"t{number}": template for number, template in enumerate(RENDERINGS)}
    project.write("inventory/group_vars/all.json", json.dumps(numbered))
    message = "|".join(f"{{{{ {name} }}}}" for name in numbered)
    arguments = json.dumps({"msg": message})
    done = project.run("ansible", "all", "-iinventory", "-clocal", "-mdebug", "-a", arguments)
    assert json.loads(done.stdout.partition("=>")[2])["msg"].split("|") == [*RENDERINGS.values()]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ prot }}", "'prot' is undefined\nDid you mean 'port'?"),
        ("a{{ broken }}", ":7: broken of box.example.com can't be rendered"),
        ("a{{ [not_set] }}", "'not_set' is undefined"),
        ("{{ not_set | mandatory('set it') }}", "set it"),
        ("{{ loop }}", "defined by itself: vllm_python > loop > vllm_python"),
        ("docker ps --format {{.Names}}", "tag the value !unsafe"),
        ("{{ port | ipaddr }}", "No filter named 'ipaddr'"),
        ("{{ lookup('pipe', 'true') }}", "the lookup 'pipe' is not supported"),
        ("{{ port / 0 }}", "division by zero"),
        ("{{ port.__class__ }}", "unsafe"),
        ("{{ groups.lab.append('x') }}", "unsafe"),
        ("{{ lookup.func }}", "'func'"),
        ("{{ ips.put(1, 2, 3) }}", "'put'"),
        ("{{ 9 ** 999999 }}", "too large"),
        ("{{ 'x' * 999999999 }}", "too large"),
    ],
)
def test_a_template_that_fails_names_its_place(render, template, message):
    with pytest.raises(BadInput) as caught:
        render(template)
    assert "inventory/hosts.yml:" in str(caught.value)
    assert message in str(caught.value)


def test_a_lone_expression_keeps_its_type(project):
    target = project.target("""
        base: {kind: process, command: x}
        vllm_service: "{{ base | combine({'stop_timeout': 2 * 2, 'env': {'A': 1}}) }}"
    """)
    assert (target.launch.service.stop_timeout, target.launch.service.env) == (4, {"A": "1"})


def test_an_unset_key_is_no_key(project):
    target = project.target("vllm_api_key: \"{{ lookup('env', 'SPARKCTL_UNSET') }}\"")
    assert target.launch.api_key is None
