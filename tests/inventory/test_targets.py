import os

import pytest

from sparkctl.agent.settings import Launch, ProcessSettings
from sparkctl.errors import BadInput
from sparkctl.inventory import Target
from sparkctl.transport.pipe import Become, Endpoint


def test_a_bare_host_gets_the_defaults(project):
    assert project.target("") == Target(
        name="box", endpoint=Endpoint(address="box"), launch=Launch()
    )


@pytest.mark.parametrize(
    "variables",
    [
        """{ansible_host: 192.0.2.1, ansible_user: me, ansible_port: 2222, ansible_password: 0123,
        ansible_private_key_file: ~/key, ansible_become: yes, ansible_become_user: vllm,
        ansible_become_password: no, ansible_timeout: 5}""",
        """{ansible_ssh_host: 192.0.2.1, ansible_ssh_user: me, ansible_ssh_port: "2222",
        ansible_ssh_pass: "0123", ansible_ssh_private_key_file: ~/key, ansible_sudo: "true",
        ansible_sudo_user: vllm, ansible_sudo_pass: "no", ansible_ssh_timeout: "5",
        ansible_host: outranked, ansible_python_interpreter: auto_silent}""",
    ],
    ids=["new", "old"],
)
def test_connection_variables_in_both_spellings(project, variables):
    target = project.target(variables)
    assert target.endpoint == Endpoint(
        address="192.0.2.1",
        user="me",
        port=2222,
        password="0123",
        private_key_file=os.path.expanduser("~/key"),
        become=Become(user="vllm", password="no"),
        timeout=5,
    )
    assert set(target.secrets) == {"0123", "no"}


def test_a_jump_host_is_passed_on_as_words(project):
    endpoint = project.target("""
        ansible_connection: ansible.builtin.paramiko_ssh
        ansible_ssh_common_args: -o ProxyCommand="ssh -W %h:%p gate"
        ansible_ssh_extra_args: -4
    """).endpoint
    assert endpoint.connection == "paramiko"
    assert endpoint.ssh_args == ("-o", "ProxyCommand=ssh -W %h:%p gate", "-4")


@pytest.mark.parametrize("args", ["-o User=first -o Port=23", "-l first -p23 -l second"])
def test_ssh_args_outrank_the_user_and_the_port_and_common_args_do_not(project, args):
    for name, expected in (("ssh_args", ("first", 23)), ("ssh_common_args", ("me", 22))):
        variables = f"{{ansible_user: me, ansible_port: 22, ansible_{name}: {args}}}"
        endpoint = project.target(variables).endpoint
        assert (endpoint.user, endpoint.port) == expected


@pytest.mark.parametrize(
    ("variables", "cfg", "environment", "relaxed"),
    [
        ("", "", "", False),
        ("ansible_host_key_checking: false", "", "", True),
        ("ansible_ssh_host_key_checking: 'no'", "", "", True),
        ("", "[defaults]\nhost_key_checking = False", "", True),
        ("", "", "False", True),
        ("", "[ssh_connection]\nhost_key_checking = False", "True", False),
        ("ansible_host_key_checking: true", "", "False", False),
    ],
)
def test_host_key_checking(project, monkeypatch, variables, cfg, environment, relaxed):
    project.write("ansible.cfg", cfg)
    monkeypatch.setenv("ANSIBLE_HOST_KEY_CHECKING", environment)
    expected = ("-o", "StrictHostKeyChecking=no") if relaxed else ()
    assert project.target(variables).endpoint.ssh_args == expected


def test_an_unsupported_setting_of_ansible_cfg_is_named(project):
    project.write("ansible.cfg", "[ssh_connection]\nssh_executable = /opt/wrapper")
    with pytest.raises(BadInput, match=r"ansible\.cfg: ansible_ssh_executable"):
        project.target("")


def test_ansible_cfg_gives_defaults_that_the_inventory_outranks(project):
    project.write(
        "ansible.cfg",
        "[defaults]\nremote_user=cfg\nremote_port=23\n[privilege_escalation]\nbecome=True",
    )
    assert project.target("ansible_port: 24").endpoint == Endpoint(
        address="box", user="cfg", port=24, become=Become()
    )
    assert project.target("", "me@box").endpoint.user == "me"


def test_a_host_list_carries_user_and_port(project):
    inventory = project.load("me@box:2222,[::1]:23,")
    assert [inventory.target(host).endpoint for host in inventory.select("all")] == [
        Endpoint(address="box", user="me", port=2222),
        Endpoint(address="::1", port=23),
    ]


def test_how_a_host_serves(project):
    target = project.target("""
        vllm_port: 8001
        vllm_url: http://localhost:{{ vllm_port }}/v1/
        vllm_python: /opt/vllm/bin/python
        vllm_service:
          kind: process
          command: vllm serve --port {{ vllm_port }}
          stop_timeout: "5"
          env: {A: 0.10, B: on, C: "{{ vllm_port }}", HF_TOKEN: hf_1}
    """)
    env = {"A": "0.10", "B": "on", "C": "8001", "HF_TOKEN": "hf_1"}
    assert target.launch == Launch(
        vllm_python="/opt/vllm/bin/python",
        url="http://localhost:8001",
        service=ProcessSettings(
            kind="process", command="vllm serve --port 8001", stop_timeout=5, env=env
        ),
    )
    assert target.secrets == ("hf_1",)


@pytest.mark.parametrize("true", ["True", "true"])
def test_a_service_in_an_ini_file(project, true):
    service = f'{{"kind": "process", "command": "x", "drop_caches": {true}}}'
    project.write("inventory/hosts", f"box\n[all:vars]\nvllm_service={service}")
    inventory = project.load()
    assert inventory.target(inventory.hosts["box"]).launch.service == ProcessSettings(
        kind="process", command="x", drop_caches=True
    )


def test_blanks_around_a_name_are_dropped_but_not_around_a_password(project):
    endpoint = project.target("{ansible_user: ' me ', ansible_password: ' x '}").endpoint
    assert (endpoint.user, endpoint.password) == ("me", " x ")


@pytest.mark.parametrize("line", ["ansible_user=me # note", "ansible_become=true ; note"])
def test_a_comment_that_ansible_takes_for_the_value_is_refused_when_needed(project, line):
    project.write("inventory/hosts", f"box\n[all:vars]\n{line}")
    inventory = project.load()
    with pytest.raises(BadInput, match=r"hosts:3: ansible_\w+ of box ends in a comment"):
        inventory.target(inventory.hosts["box"])


def test_what_only_looks_like_a_comment_is_kept(project):
    lines = ["ansible_password=a #b", "ansible_user='c #d'", "ansible_port=23 # note", "x=y # z"]
    project.write("inventory/hosts", "\n".join(["box", "[all:vars]", *lines]))
    inventory = project.load()
    endpoint = inventory.target(inventory.hosts["box"]).endpoint
    assert (endpoint.password, endpoint.user, endpoint.port) == ("a #b", "c #d", 23)


MISTAKES = [
    ("ansible_port: ssh", ":4: ansible_port of box: should be a whole number"),
    ("ansible_port: yes", ":4: ansible_port of box: should be a whole number"),
    ("ansible_port: 70000", "less than or equal to 65535"),
    ("ansible_become: maybe", "should be true or false"),
    ("ansible_connection: winrm", "ansible_connection of box is 'winrm', which is not supported"),
    ("{ansible_become: true, ansible_become_method: su}", "ansible_become_method of box is 'su'"),
    ("{ansible_become: true, ansible_become_flags: -i}", "ansible_become_flags of box is not"),
    ("ansible_ssh_executable: tsh", "ansible_ssh_executable of box is 'tsh'"),
    ("ansible_private_key: x", "ansible_private_key of box is not supported"),
    ("ansible_ssh_common_args: -o 'x", "can't be split into words"),
    ("ansible_user: [me]", "should be text"),
    ('vllm_python: "a\\0b"', "not valid text"),
    ("vllm_url: localhost:8000", "is not a server's URL"),
    ("vllm_url: http://localhost:port", "is not a server's URL"),
    ('vllm_api_key: "a\\nb"', "HTTP header"),
    ("vllm_start_order: head-first", "Did you mean 'head_first'?"),
    ("vllm_rank: 1", "vllm_cluster is not"),
    ("vllm_service: process", "should be a mapping with a 'kind'"),
    ("vllm_service: {kind: sytemd}", "unknown kind 'sytemd'\nDid you mean 'systemd'?"),
    ("vllm_service: {kind: process}", ":4: vllm_service: the key 'command' is missing"),
    (
        "vllm_service:\n  kind: process\n  comand: x",
        ":6: vllm_service: unknown key 'comand'\nDid you mean 'command'?",
    ),
    ("vllm_service: {kind: process, command: x, stop_timeout: -1}", "stop_timeout must be"),
    ("vllm_pyhton: x", ":4: unknown variable 'vllm_pyhton'\nDid you mean 'vllm_python'?"),
    ("vllm_apikey: x", "Did you mean 'vllm_api_key'?"),
    ("vllm-url: x", "Did you mean 'vllm_url'?"),
    ("vlml_url: x", "Did you mean 'vllm_url'?"),
    ("vllm_state_dir: x", "Did you mean 'sparkctl_state_dir'?"),
]


@pytest.mark.parametrize(("variables", "message"), MISTAKES)
def test_a_bad_variable_is_refused_by_name(project, variables, message):
    with pytest.raises(BadInput) as caught:
        project.target(variables)
    assert message in str(caught.value)


def test_a_users_own_variables_are_left_alone(project):
    target = project.target("""
        {vllm_device: 0, vllm_server: a, vllm_cluster_id: 1, vllm_user: b, llm_url: c,
         VLLM_API_KEY: d, vllm_api_key: e,
         vllm_urls: ["http://a:1"], vllm_url: "{{ vllm_urls[0] }}"}
    """)
    assert target.launch.url == "http://a:1"


PAIR = """
    [pair]
    head ansible_password="{{ not_set }}"
    worker
    [pair:vars]
    vllm_cluster={{ group_names[0] }}
    vllm_rank={{ groups.pair.index(inventory_hostname) }}
    vllm_start_order=head_first
"""


def test_a_cluster_is_known_without_rendering_anyones_secrets(project):
    project.write("inventory/hosts", PAIR)
    inventory = project.load()
    assert [inventory.cluster_of(host) for host in inventory.hosts.values()] == ["pair", "pair"]
    worker = inventory.target(inventory.hosts["worker"])
    assert (worker.cluster, worker.rank, worker.start_order) == ("pair", 1, "head_first")
    assert (worker.launch.listens, worker.launch.clustered) == (False, True)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("vllm_rank: 0", "head is 0, worker is 0"),
        ("vllm_rank: 2", "head is 0, worker is 2"),
        ("vllm_start_order: workers_first", "differ in vllm_start_order"),
    ],
)
def test_a_cluster_must_agree_with_itself(project, override, message):
    project.write("inventory/hosts", PAIR)
    project.write("inventory/host_vars/worker", override)
    inventory = project.load()
    with pytest.raises(BadInput, match=message):
        inventory.target(inventory.hosts["worker"])


def test_the_secrets_of_a_service_are_known_and_its_switches_are_not(project):
    target = project.target("""
        vllm_service:
          kind: process
          command: OPENAI_KEY=in-the-line vllm serve m --api-key in-a-flag
          env:
            AWS_SESSION_TOKEN: in-env
            HTTPS_PROXY: http://me:in-a-url@proxy.invalid
            HF_HUB_DISABLE_IMPLICIT_TOKEN: 1
    """)
    assert set(target.secrets) == {"in-the-line", "in-a-flag", "in-env", "in-a-url"}
