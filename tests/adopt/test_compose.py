from pathlib import Path

import pytest

COMPOSE = """
name: serving
x-shared: &shared {ipc: host, restart: always}
services:
  llm:
    <<: *shared
    image: vllm/vllm-openai:${TAG:-v0.29.0}
    command: >
      --model ${MODEL} --api-key ${MY_API_KEY}
      --limit-mm-per-prompt '{"image": 1}' --price $$5
    env_file: more.env
    environment: [HF_TOKEN, VLLM_OWN=1, NOT_SET_ANYWHERE]
    ports: ["127.0.0.1:9000:8000", "6006:6006"]
    volumes:
      - weights:/root/.cache/huggingface
      - ~/models:/models:ro
      - {type: bind, source: ./templates, target: /templates}
    ulimits: {memlock: -1, nofile: {soft: 1, hard: 2}}
    networks: [inner]
  ui: {image: chat-ui}
volumes: {weights: }
"""


def service(**keys):
    lines = "".join(f"    {key}: {value}\n" for key, value in keys.items())
    return f"services:\n  llm:\n    image: vllm/vllm-openai\n{lines}"


def test_a_compose_file(adopter):
    adopter.source("recipes/.env", "MODEL='org/model' # ours\nMY_API_KEY=hunter2")
    adopter.source("recipes/more.env", "VLLM_OWN=0\nOTHER=a b\nDB_PASSWORD=hunter2")
    assert adopter.play(COMPOSE) == {
        "hosts": "all",
        "image": "vllm/vllm-openai:v0.29.0",
        "model": "org/model",
        "args": {
            "api-key": "{{ lookup('env', 'MY_API_KEY') }}",
            "limit-mm-per-prompt": '{"image": 1}',
            "price": "$5",
            "host": "127.0.0.1",
            "port": 9000,
        },
        "env": {
            "VLLM_OWN": "1",
            "OTHER": "a b",
            "DB_PASSWORD": "{{ lookup('env', 'DB_PASSWORD') }}",
            "HF_TOKEN": "{{ lookup('env', 'HF_TOKEN') }}",
        },
        "mounts": [
            "serving_weights:/root/.cache/huggingface",
            "~/models:/models:ro",
            f"{adopter.downloads}/recipes/templates:/templates",
        ],
        "docker_options": ["--ulimit=memlock=-1", "--ulimit=nofile=1:2", "--ipc=host"],
    }
    assert "hunter2" not in Path("playbooks/site.yml").read_text()
    for name in ("NOT_SET_ANYWHERE", "6006", "networks", "service ui"):
        assert name in adopter.left_out


@pytest.mark.parametrize(
    "keys",
    [
        {"command": "m --seed 1"},
        {"command": "[--model, m, --seed, 1]"},
        {"command": "vllm serve m --seed 1"},
        {
            "entrypoint": "python3 -m vllm.entrypoints.openai.api_server",
            "command": "--model m --seed 1",
        },
        {"entrypoint": "[bash, -lc]", "command": "['S=1; exec vllm serve m --seed $$S']"},
        {"entrypoint": "''", "command": "[vllm, serve, m, --seed=1]"},
    ],
)
def test_every_way_to_write_the_command(adopter, keys):
    play = adopter.play(service(**keys))
    assert (play["model"], play["args"]["seed"], adopter.left_out) == ("m", 1, "")


@pytest.mark.parametrize(
    ("keys", "address"),
    [
        ({"ports": "['8000:8000']"}, "0.0.0.0"),
        ({"ports": "[{target: 8000, published: 8000, host_ip: 192.0.2.1}]"}, "192.0.2.1"),
        ({"network_mode": "host"}, "0.0.0.0"),
        ({}, "127.0.0.1"),
    ],
)
def test_the_server_is_reachable_from_where_it_was_and_no_further(adopter, keys, address):
    play = adopter.play(service(command="m --host 0.0.0.0", **keys))
    assert play["args"] == {"host": address}


def test_one_of_several_services_must_be_chosen(adopter):
    text = service(command="m", environment="{A: 1}") + (
        "  second: {extends: llm, command: other, environment: [B=2]}"
    )
    assert "llm, second" in adopter.refusal(text, expect=2)
    play = adopter.play(text, "--set", "service=second")
    assert (play["model"], play["env"]) == ("other", {"A": "1", "B": "2"})


@pytest.mark.parametrize(
    ("keys", "cause"),
    [({"entrypoint": "/start.sh"}, "adopt --hosts"), ({"command": "${M:?name it}"}, "name it")],
)
def test_a_command_that_the_file_does_not_show_is_refused(adopter, keys, cause):
    assert cause in adopter.refusal(service(**keys), expect=1)


def test_a_mounted_file_that_an_argument_names_goes_with_the_release(adopter):
    adopter.source("recipes/chat.jinja", "{{ messages }}")
    text = service(command="m --chat-template /t/c.jinja", volumes="['./chat.jinja:/t/c.jinja:ro']")
    play = adopter.play(text)
    assert play["files"] == [play["args"]["chat-template"]] == ["t/c.jinja"]
    assert (Path("t/c.jinja").read_text(), play.get("mounts")) == ("{{ messages }}", None)


def test_a_mounted_file_with_a_secret_stays_a_mount(adopter):
    config = adopter.source("recipes/c.yaml", "api-key: swordfish")
    play = adopter.play(service(command="m --config /c.yaml", volumes="['./c.yaml:/c.yaml']"))
    assert (play["mounts"], play.get("files")) == ([f"{config}:/c.yaml"], None)


def test_an_address_that_only_its_config_file_knows_is_not_widened(adopter):
    play = adopter.play(service(command="m --config /c.yaml", network_mode="host"))
    assert play["args"]["host"] == "127.0.0.1"
    assert "--config file" in adopter.left_out


def test_another_containers_network_and_a_choice_of_gpus_are_named(adopter):
    adopter.play(service(command="m", network_mode="service:vpn", gpus="[{device_ids: ['1']}]"))
    assert [it.partition(":")[0] for it in adopter.result["left_out"]] == ["network_mode", "gpus"]
